// Calls to the server, signing in, and polling it for changes.

import { $, on, sentence } from "./dom.js";

const WATCH_MILLISECONDS = 2000;
const WRONG_TOKEN = "That isn't this server's token.";

let token = "";
let health = null;
let onChange;
let lastCheck = Promise.resolve();

const failure = (message, status, code) => Object.assign(new Error(message), { status, code });

export async function call(method, path, fields = {}) {
  const request = { method, headers: token ? { Authorization: `Bearer ${token}` } : {} };
  if (method === "POST") {
    request.body = new FormData();
    for (const [name, values] of Object.entries(fields)) {
      for (const value of [values].flat()) request.body.append(name, value);
    }
    checkSize([...request.body.values()]);
  } else {
    path += `?${new URLSearchParams(fields)}`;
  }
  const response = await fetch(`api/${path}`, request).catch(() => {
    throw failure("The server doesn't answer. Is it still running?", 503);
  });
  const reply = await response
    .json()
    .catch(() => ({ detail: `The server failed (${response.status}).` }));
  if (!response.ok) throw failure(reply.detail, response.status, reply.code);
  return reply;
}

// The server hangs up on an upload that is too large, which would look as if it had stopped.
function checkSize(files) {
  const most = health.max_request_bytes;
  if (files.reduce((sum, file) => sum + (file.size ?? 0) + 200, 0) > most) {
    throw failure(
      `The server takes up to ${most / 1e6} MB at once. Choose something smaller.`,
      413,
    );
  }
}

// Copies, which stay readable if the files are later moved or changed.
export async function readFiles(files) {
  checkSize(files);
  const copy = async (file) => new File([await file.arrayBuffer()], file.name);
  return Promise.all(files.map(copy)).catch(() => {
    throw new Error("That can't be read. Choose a file that is still there, and not a folder.");
  });
}

// Calls `handler` with the server's health now, and whenever that changes.
export function watch(handler) {
  onChange = handler;
  on($("sign-in"), "submit", signIn);
  on(document, "visibilitychange", checkHealth);
  const repeat = async () => {
    if ($("sign-in").hidden) await checkHealth();
    setTimeout(repeat, WATCH_MILLISECONDS);
  };
  repeat();
}

// One check at a time, so that an old reply can't follow a newer one.
export const checkHealth = () => (lastCheck = lastCheck.then(readHealth));

async function readHealth() {
  try {
    const now = await call("GET", "health");
    const isNews = JSON.stringify(now) !== JSON.stringify(health) || !$("trouble").hidden;
    health = now;
    $("main").hidden = false;
    $("sign-in").hidden = true;
    showTrouble("");
    if (isNews) await onChange(now);
  } catch (error) {
    if (error.status !== 401) return showTrouble(error.message);
    showTrouble(token && WRONG_TOKEN);
    $("main").hidden = true;
    $("sign-in").hidden = false;
    $("token").focus();
  }
}

function signIn() {
  const typed = $("token").value.trim();
  if (/[^ -~]/.test(typed))
    return showTrouble(`${WRONG_TOKEN} Check it for curly quotes or accents.`);
  token = typed;
  return checkHealth();
}

function showTrouble(text) {
  $("trouble").hidden = !text;
  if ($("trouble").textContent !== sentence(text)) $("trouble").textContent = sentence(text);
}
