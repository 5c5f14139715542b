// Faces and figures, as the candidate sheet shows them.

import { make, sentence } from "./dom.js";

export function thumbnailOf(address) {
  return address
    ? Object.assign(new Image(), { src: address, alt: "" })
    : make("span", "blank", "No picture");
}

export function factList(facts) {
  const known = facts.filter(([, value]) => value != null);
  return make(
    "dl",
    "",
    ...known.map(([key, value]) => make("div", "", make("dt", "", key), make("dd", "", value))),
  );
}

export function faceCard(kind, thumbnail, title, facts = []) {
  return make(
    "li",
    `face ${kind}`,
    thumbnailOf(thumbnail),
    make("strong", "", title),
    factList(facts),
  );
}

const EVIDENCE = {
  training: "The training people",
  calibration: "The people it was calibrated on",
  gallery: "The gallery's other subjects",
  table: "The table's other rows",
  rules: "Strict rules; the FMR is rough",
};

export function scoreFacts(result) {
  const ratio = result.likelihood_ratio?.toLocaleString("en", { maximumSignificantDigits: 2 });
  return [
    ["Score", result.score.toFixed(3)],
    ["FMR", result.readable_fmr],
    ["Likelihood ratio", ratio && `${result.ratio_bound ?? ""} ${ratio}`.trim()],
  ];
}

export function evidenceFact({ evidence }) {
  return ["Evidence", EVIDENCE[evidence]];
}

export function metadataFacts(metadata) {
  return Object.entries(metadata).map(([key, value]) => [
    key,
    typeof value === "string" ? value : JSON.stringify(value),
  ]);
}

export const imageCard = ({ thumbnail, view, metadata }) =>
  faceCard("", thumbnail, view, metadataFacts(metadata));
export const noteLines = (notes) => notes.map((note) => make("p", "note", sentence(note)));
