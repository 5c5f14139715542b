// The page that compares two people, with no gallery.

import { call, readFiles, watch } from "./api.js";
import { evidenceFact, factList, noteLines, scoreFacts, thumbnailOf } from "./cards.js";
import { nameOf, showSet, takeFiles, takePasted } from "./chooser.js";
import { $, busy, makeButton, offerViews, on, showVerdict, showView } from "./dom.js";
import { markEyes } from "./eyes.js";
import { drawPicture, markFaces, uprightTurn } from "./picture.js";

const SIDES = ["probe", "gallery"];
const MOST_PAIRS = 30;

// Each side's `files`, `preview` and `faces`, or its `error`. `picked` is the face that the user
// chose or marked, and `used` the one that the verdict is about.
const chosen = {};
// A slow reply must not overwrite that of a later request.
let latest = 0;

const isStill = ({ files, preview }) => files.length === 1 && !preview.video;

async function choose(side, picked) {
  if (!picked.length) return;
  const choice = (chosen[side] = {});
  $(`${side}-view`).value = "";
  compare();
  try {
    const files = await readFiles(picked);
    const preview = await call("POST", "preview", { image: files[0] });
    const faces = isStill({ files, preview }) ? await call("POST", "faces", { image: files }) : [];
    Object.assign(choice, { files, preview, faces });
  } catch (error) {
    choice.error = error;
  }
  if (chosen[side] !== choice) return;
  if (choice.files) {
    showSet($(`${side}-files`), choice.files);
    $(`${side}-crowd`).replaceChildren(...(choice.faces[1] ? faceButtons(choice) : []));
  }
  await compare();
}

function faceButtons(choice) {
  return choice.faces.map((face, i) =>
    makeButton(thumbnailOf(face.thumbnail), `Face ${i + 1}`, () => {
      choice.picked = face;
      return compare();
    }),
  );
}

async function correctEyes(side) {
  const choice = chosen[side];
  const marked = await markEyes(choice.files[0], choice.used?.pupils, turnOf(choice.used));
  if (!marked) return;
  choice.picked = { landmarks: marked.points, pupils: marked.eyes, turn: marked.turn };
  compare();
}

const turnOf = (face) => face?.turn ?? (face ? uprightTurn(face.landmarks) : 0);

function showSide(side) {
  const { files, preview, faces, used } = chosen[side] ?? {};
  $(`${side}-chosen`).hidden = !files;
  if (!files) return;
  $(`${side}-file-name`).textContent = nameOf(files);
  $(`${side}-correct`).hidden = !isStill(chosen[side]);
  const layer = drawPicture($(`${side}-picture`), preview, turnOf(used));
  markFaces(layer, faces.map(({ box }) => box), used?.box, used?.pupils);
  [...$(`${side}-crowd`).children].forEach((each, i) => (each.ariaPressed = faces[i] === used));
}

// Until the user picks a face of a group, every one is tried.
const facesToTry = ({ picked, faces }) => (picked ? [picked] : faces.length ? faces : [null]);

// A portrait's face is left to the server, which then answers as the command line would.
const eyesOf = (side, face) =>
  chosen[side].picked || chosen[side].faces[1] ? face.landmarks.join() : "";

// The best pair of faces with its decision, at a rate that allows for all those that were tried.
async function decide(pairs) {
  const one = async (faces) => ({
    faces,
    ...(await call("POST", "verify", {
      probe: chosen.probe.files,
      gallery_image: chosen.gallery.files,
      probe_view: $("probe-view").value,
      gallery_view: $("gallery-view").value,
      probe_eyes: eyesOf("probe", faces[0]),
      gallery_eyes: eyesOf("gallery", faces[1]),
      fmr: $("fmr").value / pairs.length,
    })),
  });
  const replies = await Promise.allSettled(pairs.map(one));
  const decisions = replies.flatMap(({ value }) => value ?? []);
  return decisions.toSorted((a, b) => b.match - a.match || b.score - a.score)[0] ?? replies[0].reason;
}

async function compare() {
  const turn = ++latest;
  $("details").replaceChildren();
  for (const side of SIDES) {
    if (chosen[side]?.files) [chosen[side].used] = facesToTry(chosen[side]);
    showView($(`${side}-view`), "");
    showSide(side);
  }
  const failed = SIDES.find((side) => chosen[side]?.error);
  if (failed) return showVerdict(chosen[failed].error.message, "problem");
  if (!SIDES.every((side) => chosen[side]?.files))
    return showVerdict("Choose an image on each side.");
  const [ours, theirs] = SIDES.map((side) => facesToTry(chosen[side]));
  const pairs = ours.flatMap((face) => theirs.map((other) => [face, other]));
  if (pairs.length > MOST_PAIRS) return showVerdict("There are many faces. Pick the one you mean.");
  showVerdict("Comparing…", "pending");
  const decision = await decide(pairs);
  if (turn !== latest) return;
  if (decision instanceof Error) return showVerdict(decision.message, "problem");
  showVerdict(decision.match ? "Match" : "No match", decision.match ? "match" : "");
  SIDES.forEach((side, i) => {
    chosen[side].used = decision.faces[i];
    showView($(`${side}-view`), decision[`${side}_view`]);
    showSide(side);
  });
  const facts = factList([
    ...scoreFacts(decision),
    ["Threshold", decision.threshold.toFixed(3)],
    evidenceFact(decision),
    ["Pairs of faces tried", pairs[1] && String(pairs.length)],
  ]);
  $("details").replaceChildren(facts, ...noteLines(decision.notes));
}

for (const side of SIDES) {
  const button = $(`${side}-correct`);
  takeFiles($(`${side}-file`), $(side), (files) => choose(side, files));
  on(button, "click", () => busy(button, "Marking…", () => correctEyes(side)));
}
// A pasted image goes to the first empty side, or else to the one that was last clicked.
takePasted((files) => {
  const empty = SIDES.find((side) => !chosen[side] || chosen[side].error);
  return choose(empty ?? SIDES.find((side) => $(side).matches(":focus-within")) ?? "probe", files);
});
for (const id of ["probe-view", "gallery-view", "fmr"]) on($(id), "change", compare);
watch((health) => {
  $("back").hidden = !("n_subjects" in health);
  for (const side of SIDES) {
    offerViews($(`${side}-view`), health.views);
    if (chosen[side]?.error?.status === 503) delete chosen[side];
  }
  compare();
});
