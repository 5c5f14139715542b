// The enrolled subjects: listing, enrolling and erasing them.

import { call, checkHealth } from "./api.js";
import {
  evidenceFact,
  faceCard,
  factList,
  imageCard,
  noteLines,
  scoreFacts,
  thumbnailOf,
} from "./cards.js";
import { $, answerOf, ask, busy, make, makeButton, on, tell } from "./dom.js";
import { currentFace } from "./probe.js";

const PAGE_LENGTH = 24;
const PICTURES_IN_QUESTION = 5;
const FINAL = "This can't be undone.";

// The last name of each earlier page, and of this one.
let earlierPages = [];
let lastName;
let latest = 0;
// The subject whose dialog is open.
let opened = null;

const byView = (counts) =>
  Object.entries(counts)
    .map(([view, n]) => `${n} ${view}`)
    .join(", ");

export async function showSubjects() {
  await Promise.all([showPage(), opened !== null && showImages()]);
}

async function showPage() {
  const turn = ++latest;
  const containing = $("filter").value.trim();
  const query = {
    containing,
    after: earlierPages.at(-1) ?? "",
    limit: PAGE_LENGTH + 1,
    thumbnails: true,
  };
  const found = await call("GET", "subjects", query);
  if (turn !== latest) return;
  if (!found.length && earlierPages.pop() !== undefined) return showPage();
  const subjects = found.slice(0, PAGE_LENGTH);
  const first = earlierPages.length * PAGE_LENGTH + 1;
  const nobody = containing
    ? "No name contains that. Try a part of it, or another spelling."
    : "Nobody is enrolled.";
  lastName = subjects.at(-1)?.name;
  $("subjects").replaceChildren(...subjects.map(subjectRow));
  $("range").textContent = subjects.length ? `${first}–${first + subjects.length - 1}` : nobody;
  $("previous").disabled = !earlierPages.length;
  $("next").disabled = found.length <= PAGE_LENGTH;
}

function subjectRow({ name, templates, images }) {
  const open = makeButton(thumbnailOf(images[0]?.thumbnail), `Show ${name}`, () =>
    openSubject(name),
  );
  open.className = "subject";
  open.append(make("span", "", make("bdi", "", name), make("span", "faint", byView(templates))));
  return make(
    "li",
    "",
    open,
    makeButton("Erase", `Erase ${name}`, (button) => eraseSubject(name, button)),
  );
}

async function openSubject(name) {
  opened = name;
  $("subject-title").textContent = name;
  $("claim").replaceChildren();
  $("check").hidden = !currentFace();
  if (await showImages()) await answerOf($("subject"));
  opened = null;
  $("images").replaceChildren();
}

// Gives whether the subject is still enrolled.
async function showImages() {
  const subject = opened;
  const images = await call("GET", "images", { subject });
  if (subject !== opened) return false;
  const cards = images.map((image, i) => {
    const card = imageCard(image);
    const erase = (button) => eraseImage(subject, image, images.length === 1, button);
    card.append(makeButton("Erase", `Erase image ${i + 1}`, erase));
    return card;
  });
  $("images").replaceChildren(...cards);
  if (!images.length) $("subject").close();
  return images.length > 0;
}

async function eraseSubject(subject, button) {
  if (button.ariaDisabled) return;
  const images = await call("GET", "images", { subject, limit: PICTURES_IN_QUESTION });
  const text = `Their name, templates and pictures are erased from the gallery. ${FINAL}`;
  if ($("question").open || !(await ask(`Erase ${subject}?`, text, "Erase", images.map(imageCard))))
    return;
  await erase(button, "subjects", { subject }, subject);
  $("people-title").focus();
}

async function eraseImage(subject, image, isLast, button) {
  const text = `${isLast ? "It is their only image, so their name goes too. " : ""}${FINAL}`;
  if (
    button.ariaDisabled ||
    !(await ask(`Erase this image of ${subject}?`, text, "Erase", [imageCard(image)]))
  )
    return;
  await erase(button, "images", { subject, key: image.key }, `an image of ${subject}`);
}

function erase(button, path, query, what) {
  return busy(button, "Erasing…", async () => {
    await call("DELETE", path, query);
    await checkHealth();
    tell(`Erased ${what}.`);
  });
}

async function enrol() {
  const { fields, thumbnail } = currentFace();
  const subject = $("name").value.trim();
  const enrolled = await call("GET", "images", { subject, limit: PICTURES_IN_QUESTION });
  const cards = [faceCard("probe", thumbnail, "New face"), ...enrolled.map(imageCard)];
  const advice = "If this is someone else, cancel and give another name.";
  if (
    enrolled.length &&
    !(await ask(
      `${subject} is already enrolled. Is this the same person?`,
      advice,
      "Add to them",
      cards,
    ))
  )
    return;
  const done = await call("POST", "enroll", { ...fields, subject }).catch(async (error) => {
    if (error.status !== 409) throw error;
    const text = `Once two people share a name, each is matched as the other. ${advice}`;
    const isSure = await ask(`This face doesn't look like ${subject}`, text, "Add anyway", cards);
    return isSure && call("POST", "enroll", { ...fields, subject, force: true });
  });
  if (!done) return;
  const said = done.added
    ? `Enrolled ${subject} (${byView(done.views)}).`
    : `This image of ${subject} was already enrolled.`;
  const leftOut = done.failures.map(({ name, reason }) => `Left out ${name}: ${reason}.`);
  $("name").value = "";
  await checkHealth();
  tell([said, ...leftOut].join(" "), leftOut.length > 0);
}

async function checkClaim() {
  const decision = await call("POST", "verify-subject", {
    ...currentFace().fields,
    subject: opened,
  });
  const verdict = make(
    "p",
    `verdict ${decision.match ? "match" : ""}`,
    decision.match ? "Match" : "No match",
  );
  const facts = factList([
    ...scoreFacts(decision),
    ["Threshold, for an FMR of 1 in 1,000", decision.threshold.toFixed(3)],
    evidenceFact(decision),
  ]);
  $("claim").replaceChildren(verdict, facts, ...noteLines(decision.notes));
}

function turnTo(pages) {
  earlierPages = pages;
  return showPage();
}

on($("filter"), "input", () => turnTo([]));
on($("previous"), "click", () => turnTo(earlierPages.slice(0, -1)));
on(
  $("next"),
  "click",
  () => earlierPages.at(-1) !== lastName && turnTo([...earlierPages, lastName]),
);
on($("enrol"), "submit", () => busy($("enrol-button"), "Enrolling…", enrol));
on($("check"), "click", () => busy($("check"), "Comparing…", checkClaim));
