// Names and metadata reach the page only as text nodes, never as markup.

const SUBJECTS_SHOWN = 12;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const $ = (id) => document.getElementById(id);
const markers = [...document.querySelectorAll(".eye")];

// The chosen image. Its `eyes` are in its own pixels, and are sent only once the user `placed` them.
let probe = null;
let messageTimer;
// A slow reply must not overwrite that of a later request.
const latest = { search: 0, list: 0 };

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

const counted = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

function tell(text, isProblem = false) {
  $("message").textContent = sentence(text);
  $("message").classList.toggle("problem", isProblem);
  clearTimeout(messageTimer);
  messageTimer = setTimeout(() => $("message").replaceChildren(), 8000);
}

function on(target, type, handler) {
  target.addEventListener(type, async (event) => {
    try {
      await handler(event);
    } catch (error) {
      tell(error.message, true);
    }
  });
}

async function call(method, path, fields = {}) {
  const token = $("token").value.trim();
  const request = { method, headers: token ? { Authorization: `Bearer ${token}` } : {} };
  if (method === "POST") {
    request.body = new FormData();
    for (const [name, value] of Object.entries(fields)) request.body.append(name, value);
  } else {
    path += `?${new URLSearchParams(fields)}`;
  }
  const response = await fetch(`api/${path}`, request).catch(() => {
    throw new Error("The server doesn't answer. Is it still running?");
  });
  if (response.status === 401) {
    $("sign-in").hidden = false;
    $("token").focus();
    throw new Error(token ? "That isn't this server's token." : "");
  }
  const reply = await response.json().catch(() => ({ detail: response.statusText }));
  if (!response.ok) throw new Error(reply.detail);
  return reply;
}

// The gallery

function offerViews(select, views) {
  const chosen = select.value;
  select.replaceChildren(...[...new Set(views)].map((view) => new Option(view || "Choose…", view)));
  if (views.includes(chosen)) select.value = chosen;
}

async function refresh() {
  const held = await call("GET", "health");
  const others = Object.keys(held.templates);
  $("summary").textContent =
    `${counted(held.n_subjects, "subject")}, ${counted(held.n_templates, "template")}`;
  offerViews($("view"), [...held.views, ...others]);
  offerViews($("enrol-view"), ["", held.gallery_view, ...held.views, ...others]);
  $("sign-in").hidden = true;
  $("main").hidden = false;
  await listSubjects();
}

async function listSubjects() {
  const turn = ++latest.list;
  const query = { containing: $("filter").value.trim(), limit: SUBJECTS_SHOWN + 1 };
  const subjects = await call("GET", "subjects", query);
  if (turn !== latest.list) return;
  $("subjects").replaceChildren(...subjects.slice(0, SUBJECTS_SHOWN).map(subjectRow));
  $("subjects-note").hidden = subjects.length > 0 && subjects.length <= SUBJECTS_SHOWN;
  $("subjects-note").textContent = subjects.length ? "Type part of a name to see the rest." : "Nobody.";
}

function subjectRow({ name, templates }) {
  const button = make("button", "", "Remove");
  button.setAttribute("aria-label", `Remove ${name}`);
  on(button, "click", () => remove(name));
  const views = Object.entries(templates).map(([view, n]) => `${n} ${view}`);
  return make("li", "", make("bdi", "", name), make("span", "faint", views.join(", ")), button);
}

async function remove(subject) {
  const dialog = $("confirm");
  $("confirm-title").textContent = `Erase ${subject}?`;
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((closed) => dialog.addEventListener("close", closed, { once: true }));
  if (dialog.returnValue !== "erase") return;
  await call("DELETE", "subjects", { subject });
  tell(`Erased ${subject}.`);
  $("filter").focus();
  await Promise.all([refresh(), search()]);
}

async function enrol(event) {
  event.preventDefault();
  const subject = $("name").value.trim();
  const done = await call("POST", "enroll", { ...faceFields(), subject, view: $("enrol-view").value });
  tell(done.added ? `Enrolled ${subject}.` : `This image of ${subject} was already enrolled.`);
  $("name").value = "";
  await Promise.all([refresh(), search()]);
}

// The search

function faceFields() {
  const eyes = probe.eyes.toSorted((a, b) => a[0] - b[0]);
  return probe.placed ? { image: probe.file, eyes: eyes.join() } : { image: probe.file };
}

function showVerdict(text, kind = "") {
  $("verdict").className = `verdict ${kind}`;
  $("verdict").textContent = sentence(text);
}

function showNoAnswer(text, kind) {
  showVerdict(text, kind);
  $("results").ariaBusy = false;
  $("faces").replaceChildren();
  $("notes").replaceChildren();
  $("enrol").hidden = true;
}

async function choose(file) {
  if (!file) return;
  const turn = ++latest.search;
  probe = null;
  // Asked anew for each image: a template stored under the wrong view would never match.
  $("enrol-view").value = "";
  showNoAnswer("Searching…");
  try {
    const { width, height, image } = await call("POST", "preview", { image: file });
    if (turn !== latest.search) return;
    // If no face is found, these give the keyboard somewhere to start from.
    const eyes = [0.38, 0.62].map((x) => [x * width, 0.42 * height]);
    probe = { file, width, height, eyes, found: false, placed: false, firstClick: null };
    $("picture").src = image;
  } catch (error) {
    if (turn !== latest.search) return;
    showNoAnswer(error.message, "problem");
  }
  $("stage").hidden = $("hint").hidden = !probe;
  await search();
}

async function search() {
  if (!probe) return;
  const turn = ++latest.search;
  $("results").ariaBusy = true;
  showEyes();
  const settings = { view: $("view").value, fpir: $("fpir").value, top: $("top").value };
  const answer = await call("POST", "identify", { ...faceFields(), ...settings }).catch((e) => e);
  if (turn !== latest.search) return;
  $("results").ariaBusy = false;
  if (answer instanceof Error) return showNoAnswer(answer.message, "problem");
  if (!probe.placed) probe.eyes = answer.landmarks.slice(0, 2);
  probe.found = true;
  showEyes();
  showAnswer(answer);
}

function showAnswer({ match, candidates, thumbnail, view, notes, thresholds }) {
  showVerdict(match === null ? "No match" : `Match: ${match}`, match === null ? "" : "match");
  $("faces").replaceChildren(
    faceCard("probe", thumbnail, "Face found", [["View", view]]),
    ...candidates.map(candidateCard),
  );
  const needed = Object.entries(thresholds).map(([of, score]) => `${score.toFixed(3)} against ${of}`);
  const rule = needed.length
    ? `A match needs a score of ${needed.join(", ")}. ` +
      "FMR estimates how often one comparison with a stranger scores as high."
    : "The gallery is empty.";
  $("notes").replaceChildren(make("p", "faint", rule), ...notes.map((note) => make("p", "note", note)));
  $("enrol").hidden = false;
}

function candidateCard({ rank, subject, score, estimated_fmr: fmr, match, view, metadata, thumbnail }) {
  const card = faceCard(match ? "match" : "", thumbnail, `${rank}. ${subject}`, [
    ["Score", score.toFixed(3)],
    ["FMR", fmr < 1e-4 ? fmr.toExponential(1) : fmr.toPrecision(2)],
    ["View", view],
    ...Object.entries(metadata).map(([key, value]) => [
      key,
      typeof value === "string" ? value : JSON.stringify(value),
    ]),
  ]);
  if (match) card.append(make("span", "badge", "Match"));
  return card;
}

function faceCard(kind, thumbnail, title, facts) {
  const picture = thumbnail
    ? Object.assign(new Image(), { src: thumbnail, alt: "" })
    : make("span", "blank", "No picture");
  const rows = facts.map(([key, value]) => make("div", "", make("dt", "", key), make("dd", "", value)));
  return make("li", `face ${kind}`, picture, make("strong", "", title), make("dl", "", ...rows));
}

// The eyes

function showEyes() {
  const eyes = probe.firstClick ? [probe.firstClick] : probe.eyes;
  markers.forEach((marker, i) => {
    marker.hidden = !eyes[i];
    if (!eyes[i]) return;
    marker.classList.toggle("guessed", !(probe.found || probe.placed || probe.firstClick));
    marker.style.left = `${(100 * (eyes[i][0] + 0.5)) / probe.width}%`;
    marker.style.top = `${(100 * (eyes[i][1] + 0.5)) / probe.height}%`;
  });
  $("hint").textContent = probe.firstClick
    ? "Now click the other eye. Escape cancels."
    : "If the rings miss the eyes, click each eye. Or tab to a ring, move it with the arrow keys and press Enter.";
}

async function clickEye(event) {
  if (!probe) return;
  const box = $("picture").getBoundingClientRect();
  // Whole coordinates are pixels' centres.
  const point = [
    ((event.clientX - box.left) / box.width) * probe.width - 0.5,
    ((event.clientY - box.top) / box.height) * probe.height - 0.5,
  ];
  if (!probe.firstClick) {
    probe.firstClick = point;
    return showEyes();
  }
  probe.eyes = [probe.firstClick, point].sort((a, b) => a[0] - b[0]);
  await searchWithEyes();
}

async function searchWithEyes() {
  if (!probe) return;
  Object.assign(probe, { placed: true, firstClick: null });
  await search();
}

function nudgeEye(event, i) {
  if (!probe || !ARROWS[event.key]) return;
  event.preventDefault();
  const step = (probe.width / 200) * (event.shiftKey ? 10 : 1);
  const size = [probe.width, probe.height];
  probe.eyes[i] = probe.eyes[i].map((at, axis) =>
    Math.min(Math.max(at + step * ARROWS[event.key][axis], 0), size[axis] - 1),
  );
  Object.assign(probe, { placed: true, firstClick: null });
  showEyes();
}

markers.forEach((marker, i) => {
  on(marker, "keydown", (event) => nudgeEye(event, i));
  on(marker, "click", searchWithEyes);
});
on($("picture"), "click", clickEye);
on(document, "keydown", (event) => {
  if (event.key !== "Escape" || !probe?.firstClick) return;
  probe.firstClick = null;
  showEyes();
});
on($("file"), "change", () => {
  const [file] = $("file").files;
  $("file").value = ""; // So that choosing the same file again starts afresh.
  return choose(file);
});
on(document, "paste", (event) => choose(event.clipboardData.files[0]));
on(document, "dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
on(document, "dragleave", () => document.body.classList.remove("dragging"));
on(document, "drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  return choose(event.dataTransfer.files[0]);
});
on($("settings"), "change", search);
on($("enrol"), "submit", enrol);
on($("filter"), "input", listSubjects);
on($("sign-in"), "submit", (event) => {
  event.preventDefault();
  return refresh();
});
refresh().catch((error) => tell(error.message, true));
