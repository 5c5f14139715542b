// The chosen image, set or video: searching with it, and showing the answer.

import { call, readFiles } from "./api.js";
import {
  evidenceFact,
  faceCard,
  metadataFacts,
  noteLines,
  scoreFacts,
  thumbnailOf,
} from "./cards.js";
import { nameOf, showSet } from "./chooser.js";
import { $, busy, make, makeButton, on, showVerdict, showView } from "./dom.js";
import { markEyes } from "./eyes.js";
import { drawPicture, markFaces, uprightTurn } from "./picture.js";

// `people` holds an answer for each face, and `picked` is the index of the one that is shown.
// `marked` holds the eye positions that the user gave.
let probe = null;
// A slow reply must not overwrite that of a later request.
let latest = 0;
let lastSearch;
let isRefreshDue = false;

const isStill = () => probe.files.length === 1 && !probe.preview.video;

// The face that is being shown, and the fields by which the server finds it again.
export function currentFace() {
  if (!probe?.answer) return null;
  const { answer, files, marked, isCrowd, force } = probe;
  const fields = { image: files, view: $("view").value, force };
  if (marked || isCrowd) fields.eyes = (marked?.points ?? answer.landmarks).join();
  if (files.length === 1 && probe.preview.video) fields.frame = answer.origin.best_frame;
  return { fields, thumbnail: answer.thumbnail, match: answer.match, quality: answer.quality };
}

export async function choose(chosen) {
  if (!chosen.length) return;
  const turn = ++latest;
  probe = null;
  $("view").value = $("name").value = "";
  showPending();
  showProbe();
  try {
    const files = await readFiles(chosen);
    const preview = await Promise.any(
      files.slice(0, 3).map((image) => call("POST", "preview", { image })),
    );
    if (turn !== latest) return;
    probe = { files, preview, people: [], picked: null, marked: null, answer: null, force: false };
    showSet($("files"), files);
    showProbe();
    await search();
  } catch (error) {
    if (turn === latest) showProblem(error.errors?.[0] ?? error);
  }
}

export function search() {
  if (!probe) return;
  probe.answer = null;
  showPending();
  return (lastSearch = runSearch());
}

// Searches again, and leaves the old answer on screen meanwhile. At most one search is queued.
export async function refresh() {
  if (isRefreshDue) return;
  isRefreshDue = true;
  await lastSearch;
  isRefreshDue = false;
  if (!probe) return;
  showVerdict("The gallery has changed. Searching again…", "pending");
  $("results").ariaBusy = true;
  lastSearch = runSearch();
}

async function runSearch() {
  const turn = ++latest;
  try {
    const found = await findPeople(probe);
    if (turn !== latest) return;
    Object.assign(probe, found);
    $("crowd").replaceChildren(...probe.people.map(personButton));
    probe.picked ??= Math.max(
      probe.people.findIndex(({ match }) => match !== null),
      0,
    );
    await pick(probe.marked ? 0 : Math.min(probe.picked, probe.people.length - 1));
  } catch (error) {
    if (turn === latest) showProblem(error);
  }
}

async function findPeople({ files, preview, marked, isCrowd, force }) {
  const settings = {
    view: $("view").value,
    fpir: $("fpir").value,
    top: $("top").value,
    where: readWhere(),
  };
  const fields = { image: files, pupils: true, ...settings };
  const one = async (eyes = "") => ({
    people: [await call("POST", "identify", { ...fields, eyes, force })],
  });
  const all = async () => ({
    people: (await call("POST", "identify-all", fields)).results,
    isCrowd: true,
  });
  if (marked) return one(marked.points.join());
  if (files.length > 1 || isCrowd === false) return one();
  if (preview.video || isCrowd) return all();
  // A portrait gets the answer that the command line would give it.
  const [subject, crowd] = await Promise.allSettled([one(), all()]);
  if (crowd.value?.people.length > (subject.value ? 1 : 0)) return crowd.value;
  if (subject.reason) throw subject.reason;
  return { ...subject.value, isCrowd: false };
}

// "site=north, site=east, year=2020" as the API's JSON.
function readWhere() {
  const where = new Map();
  for (const condition of $("where")
    .value.split(/,(?=[^,]*=)/)
    .filter((part) => part.trim())) {
    const [, key, value] = condition.match(/^\s*([^=]+?)\s*=\s*(.*?)\s*$/) ?? [];
    if (!key) throw new Error("“Only where” needs a key and a value, as in site=north.");
    where.set(key, [...(where.get(key) ?? []), value]);
  }
  return JSON.stringify(Object.fromEntries(where));
}

async function pick(i) {
  const [shown, answer] = [probe, probe.people[i]];
  probe.answer = answer;
  if (!probe.marked) probe.picked = i;
  showAnswer(answer);
  const frame = probe.files.length === 1 ? answer.origin?.best_frame : null;
  if (frame != null) {
    const preview = await call("POST", "preview", { image: probe.files, frame });
    if (probe !== shown || probe.answer !== answer) return;
    probe.preview = preview;
  }
  showProbe();
}

async function correctEyes() {
  const { files, answer, marked } = probe;
  const [shown, eyes] = [probe, marked?.eyes ?? answer?.pupils];
  const changed = await markEyes(files[0], eyes, pictureTurn());
  if (!changed || probe !== shown) return;
  probe.marked = changed;
  search();
}

function pictureTurn() {
  return isStill() && probe.answer
    ? uprightTurn(probe.answer.landmarks)
    : (probe.marked?.turn ?? 0);
}

function showProbe() {
  $("chosen").hidden = !probe;
  showView($("view"), probe?.answer?.view);
  if (!probe) return;
  const { files, preview, people, answer, marked } = probe;
  $("file-name").textContent = nameOf(files);
  $("correct").hidden = !isStill();
  $("uncorrect").hidden = !marked;
  const layer = drawPicture($("picture"), preview, pictureTurn());
  if (!answer || files.length > 1) return;
  const boxes = (preview.video ? [answer] : people).map(({ origin }) => origin?.box);
  markFaces(layer, boxes, answer.origin?.box, marked?.eyes ?? answer.pupils ?? []);
}

function showNoAnswer(text, kind, isPending) {
  showVerdict(text, kind);
  $("results").ariaBusy = isPending;
  for (const id of ["crowd", "faces", "notes", "rule"]) $(id).replaceChildren();
  $("crowd-panel").hidden = $("enrol").hidden = $("pool-anyway").hidden = true;
}

function showPending() {
  showNoAnswer(
    probe?.preview.video ? "Following the faces through the video…" : "Searching…",
    "pending",
    true,
  );
}

function showProblem(error) {
  if (probe) probe.answer = null;
  showNoAnswer(error.message, "problem", false);
  $("pool-anyway").hidden = !(error.status === 409 && probe?.files.length > 1);
  showProbe();
}

function clock(seconds) {
  const tenths = Math.round(10 * seconds);
  return `${Math.floor(tenths / 600)}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}
const timeSeen = (origin) =>
  origin?.first_time == null ? null : `${clock(origin.first_time)}–${clock(origin.last_time)}`;

function showAnswer(answer) {
  const { match, candidates, thumbnail, view, quality, notes, thresholds, origin } = answer;
  const who = probe.people.length > 1 ? `Person ${probe.picked + 1}. ` : "";
  showVerdict(
    who + (match === null ? "No match" : `Match: ${match}`),
    match === null ? "" : "match",
  );
  $("results").ariaBusy = false;
  showCrowd();
  $("faces").replaceChildren(
    faceCard("probe", thumbnail, "Face found", [
      ["View", view],
      ["Quality", quality?.toFixed(2)],
      ["Seen", timeSeen(origin)],
      ["Pooled", origin?.n_images > 1 ? origin.n_images : null],
      ...candidates.slice(0, 1).map(evidenceFact),
    ]),
    ...candidates.map(candidateCard),
  );
  const rule = candidates.length
    ? `A match needs a score of ${thresholds[candidates[0].view].toFixed(3)}. FMR estimates how often one comparison with a stranger scores as high.`
    : "The gallery is empty.";
  $("rule").textContent = rule;
  $("notes").replaceChildren(...noteLines(notes));
  $("enrol").hidden = false;
}

function showCrowd() {
  $("crowd-panel").hidden = probe.people.length < 2;
  $("crowd-title").textContent = `${probe.people.length} people. Pick one:`;
  [...$("crowd").children].forEach((button, i) => (button.ariaPressed = i === probe.picked));
}

function personButton({ match, thumbnail, origin }, i) {
  const verdict = match ?? "No match";
  const button = makeButton(thumbnailOf(thumbnail), `Person ${i + 1}: ${verdict}`, () => pick(i));
  button.append(
    make("bdi", match === null ? "" : "badge", verdict),
    make("span", "faint", timeSeen(origin) ?? ""),
  );
  return button;
}

function candidateCard(candidate) {
  const { rank, subject, match, view, metadata, thumbnail } = candidate;
  const isNamed = match && rank === 1;
  const facts = [...scoreFacts(candidate), ["View", view], ...metadataFacts(metadata)];
  const card = faceCard(isNamed ? "match" : "", thumbnail, `${rank}. ${subject}`, facts);
  if (match)
    card.append(
      isNamed ? make("span", "badge", "Match") : make("span", "", "Also over the threshold"),
    );
  return card;
}

on($("correct"), "click", () => busy($("correct"), "Marking…", correctEyes));
on($("uncorrect"), "click", () => {
  probe.marked = null;
  $("correct").focus();
  return search();
});
on($("view"), "change", search);
on($("settings"), "change", search);
on($("settings"), "submit", () => {});
on($("pool-anyway"), "click", () => {
  probe.force = true;
  return search();
});
