// The page that compares two people, with no gallery.

import { call, readFiles, watch } from "./api.js";
import { evidenceFact, factList, noteLines, scoreFacts } from "./cards.js";
import { nameOf, takeFiles } from "./chooser.js";
import { $, offerViews, on, showVerdict, showView } from "./dom.js";
import { drawPicture } from "./picture.js";

const SIDES = ["probe", "gallery"];

const chosen = {};
// A slow reply must not overwrite that of a later request.
let latest = 0;

async function choose(side, picked) {
  if (!picked.length) return;
  const choice = (chosen[side] = {});
  $(`${side}-view`).value = "";
  $(`${side}-chosen`).hidden = true;
  compare();
  try {
    const files = await readFiles(picked);
    const preview = await call("POST", "preview", { image: files[0] });
    if (chosen[side] !== choice) return;
    choice.files = files;
    drawPicture($(`${side}-picture`), preview, 0);
    $(`${side}-file-name`).textContent = nameOf(files);
    $(`${side}-chosen`).hidden = false;
    await compare();
  } catch (error) {
    if (chosen[side] === choice) showVerdict(error.message, "problem");
  }
}

async function compare() {
  const turn = ++latest;
  $("details").replaceChildren();
  for (const side of SIDES) showView($(`${side}-view`), "");
  if (!SIDES.every((side) => chosen[side]?.files))
    return showVerdict("Choose an image on each side.");
  showVerdict("Comparing…", "pending");
  const decision = await call("POST", "verify", {
    probe: chosen.probe.files,
    gallery_image: chosen.gallery.files,
    probe_view: $("probe-view").value,
    gallery_view: $("gallery-view").value,
    fmr: $("fmr").value,
  }).catch((error) => error);
  if (turn !== latest) return;
  if (decision instanceof Error) return showVerdict(decision.message, "problem");
  showVerdict(decision.match ? "Match" : "No match", decision.match ? "match" : "");
  for (const side of SIDES) showView($(`${side}-view`), decision[`${side}_view`]);
  const facts = factList([
    ...scoreFacts(decision),
    ["Threshold", decision.threshold.toFixed(3)],
    evidenceFact(decision),
  ]);
  $("details").replaceChildren(facts, ...noteLines(decision.notes));
}

for (const side of SIDES) takeFiles($(`${side}-file`), $(side), (files) => choose(side, files));
for (const id of ["probe-view", "gallery-view", "fmr"]) on($(id), "change", compare);
watch((health) => {
  $("back").hidden = !("n_subjects" in health);
  for (const side of SIDES) offerViews($(`${side}-view`), health.views);
  compare();
});
