// The enrolled subjects: listing, enrolling, renaming, merging and erasing them.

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
import { $, answerOf, ask, busy, counted, make, makeButton, on, tell } from "./dom.js";
import { currentFace } from "./probe.js";

const PAGE_LENGTH = 24;
const PICTURES_IN_QUESTION = 5;
// Below this quality, a face seldom matches another picture of its own subject.
const POOR_QUALITY = 0.35;
const FINAL = "This can't be undone.";
const SHARED = "Once two people share a name, each is matched as the other.";
const OTHER = "If this is someone else, cancel and give another name.";

// The last name of each earlier page, and of this one.
let earlierPages = [];
let lastName;
let latest = 0;
// The subject whose dialog is open.
let opened = null;

const byView = (counts) =>
  Object.entries(counts)
    .map(([view, n]) => counted(n, `${view} image`))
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
  $("subject-title").textContent = $("new-name").value = name;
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
  const images = await picturesOf(subject);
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

const picturesOf = (subject) => call("GET", "images", { subject, limit: PICTURES_IN_QUESTION });
const folded = (name) => name.normalize("NFKC").toLowerCase().replace(/\s+/g, " ");

// The name to enrol under, after asking about any subject whom the face or the name resembles.
async function settleName(typed, match, face) {
  const named = await call("GET", "subjects", { containing: typed, limit: 1000 });
  const alike = named.map(({ name }) => name).filter((name) => folded(name) === folded(typed));
  const subject = alike.includes(typed) ? typed : (alike[0] ?? typed);
  const cardsWith = async (name) => [face, ...(await picturesOf(name)).map(imageCard)];
  if (match !== null && match !== subject) {
    const text = `If it is ${match}, cancel and enrol it under that name.`;
    const title = `This face already matches ${match}`;
    if (!(await ask(title, text, `Enrol as ${subject}`, await cardsWith(match)))) return null;
  }
  const title = `${subject} is already enrolled. Is this the same person?`;
  const isSettled = !alike.length || (await ask(title, OTHER, "Add to them", await cardsWith(subject)));
  return isSettled ? subject : null;
}

async function enrol() {
  const { fields, thumbnail, match, quality } = currentFace();
  const face = faceCard("probe", thumbnail, "New face");
  if ((quality ?? 1) < POOR_QUALITY) {
    const text = `Its quality is ${quality.toFixed(2)}, so searches may not find it again. Enrol a clearer image if you have one.`;
    if (!(await ask("This face is poor", text, "Enrol anyway", [face]))) return;
  }
  const subject = await settleName($("name").value.trim(), match, face);
  if (subject === null) return;
  const done = await call("POST", "enroll", { ...fields, subject }).catch(async (error) => {
    if (error.status !== 409) throw error;
    const text = `${SHARED} ${OTHER}`;
    const cards = [face, ...(await picturesOf(subject)).map(imageCard)];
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

async function rename() {
  const [subject, name] = [opened, $("new-name").value.trim()];
  if (name === subject) return;
  if (name && (await picturesOf(name)).length) return merge(name, subject);
  await call("POST", "rename", { subject, name });
  $("subject-title").textContent = opened = name;
  await checkHealth();
  tell(`Renamed ${subject} to ${name}.`);
}

async function merge(keep, other) {
  const cards = (await Promise.all([keep, other].map(picturesOf))).flat().map(imageCard);
  const text = `Their images move to ${keep}, and the name ${other} is erased. ${FINAL}`;
  if (!(await ask(`Merge ${other} into ${keep}?`, text, "Merge", cards))) return;
  const done = await call("POST", "merge", { keep, other }).catch(async (error) => {
    if (error.status !== 409) throw error;
    const isSure = await ask(`${other} doesn't look like ${keep}`, SHARED, "Merge anyway", cards);
    return isSure && call("POST", "merge", { keep, other, force: true });
  });
  if (!done) return;
  for (const row of [...$("duplicates").children]) if (row.subjects.includes(other)) row.remove();
  await checkHealth();
  tell(`Merged ${other} into ${keep}.`);
}

async function findDuplicates() {
  const { results } = await call("GET", "duplicates");
  const rows = results.map(({ subjects }) => {
    const keep = (name, i) =>
      makeButton(`Keep ${name}`, `Merge ${subjects[1 - i]} into ${name}`, () =>
        merge(name, subjects[1 - i]),
      );
    return Object.assign(make("li", "row", ...subjects.map(keep)), { subjects });
  });
  $("duplicates").replaceChildren(...rows);
  $("duplicates-found").textContent = rows.length
    ? "Each pair seems to be one person. Pick the name to keep, and check their pictures."
    : "Nobody seems to be enrolled twice.";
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
on($("rename"), "click", () => busy($("rename"), "Renaming…", rename));
on($("new-name"), "keydown", (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  $("rename").click();
});
on($("find-duplicates"), "click", () => busy($("find-duplicates"), "Comparing…", findDuplicates));
