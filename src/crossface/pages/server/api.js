// Calls to the server, signing in, and polling it for changes.

import { $, on, sentence, showVerdict, tell } from "./dom.js";

const WATCH_MILLISECONDS = 2000;
const WRONG_TOKEN = "That isn't this server's token.";
const NO_ANSWER = "The server doesn't answer. Is it still running?";

// It lasts across the pages of this tab, and ends with the tab.
let token = sessionStorage.getItem("token") ?? "";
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
    throw failure(NO_ANSWER, 503);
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
  on($("sign-out"), "click", () => {
    sessionStorage.removeItem("token");
    location.reload(); // Leaves no face or name in the page.
  });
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
    const stale = ["trouble", "message", "verdict"].filter((id) => $(id).textContent === NO_ANSWER);
    const isNews = JSON.stringify(now) !== JSON.stringify(health) || stale.length || $("main").hidden;
    health = now;
    sessionStorage.setItem("token", token);
    $("main").hidden = false;
    $("sign-in").hidden = true;
    $("sign-out").hidden = !token;
    showTrouble("");
    if (stale.includes("message")) tell("The server is back. Try that again.");
    if (stale.includes("verdict")) showVerdict("The server is back. Choose the image again.");
    if (isNews) await onChange(now);
  } catch (error) {
    if (error.status !== 401) return showTrouble(error.message);
    showTrouble(token && WRONG_TOKEN);
    sessionStorage.removeItem("token");
    for (const dialog of document.querySelectorAll("dialog[open]")) dialog.close();
    $("message").togglePopover(false);
    $("main").hidden = $("sign-out").hidden = true;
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
