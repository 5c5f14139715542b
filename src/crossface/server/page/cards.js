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

export function scoreFacts({ score, readable_fmr: fmr, likelihood_ratio: ratio }) {
  const readable = ratio?.toLocaleString("en", { maximumSignificantDigits: 2 });
  return [
    ["Score", score.toFixed(3)],
    ["FMR", fmr],
    ["Likelihood ratio", readable],
  ];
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
