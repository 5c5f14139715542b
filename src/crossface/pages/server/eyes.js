// The dialog in which the eyes are marked.

import { call } from "./api.js";
import { $, answerOf, on } from "./dom.js";
import { between, drawPicture, shape, turned } from "./picture.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const CLOSE_UP_SIDE = 2400;
const RING_PIXELS = 8;
// The mean face's mouth is this many eye distances below its eyes.
const MOUTH_DROP = 1.15;

// `next` is the ring that the next click moves.
let preview, eyes, turn, layer, next, isMoved;

const rings = ["First", "Second"].map((name, i) => {
  const label = `${name} eye. Arrow keys move it; Enter goes on.`;
  const ring = shape("circle", { class: "eye", tabindex: 0, role: "button", "aria-label": label });
  on(ring, "keydown", (event) => nudge(event, i));
  return ring;
});

// Gives `{ eyes, points, turn }`, of which `points` are for the server; or null if nothing changed.
export async function markEyes(file, found, startingTurn) {
  const shown = await call("POST", "preview", { image: file, side: CLOSE_UP_SIDE });
  const guessed = [0.38, 0.62].map((x) => [x * shown.width, 0.42 * shown.height]);
  [preview, eyes, turn, next, isMoved] = [shown, [...(found ?? guessed)], startingTurn, 0, !found];
  const answer = answerOf($("eyes"));
  $("zoom").value = 0;
  draw();
  // A small face starts enlarged.
  const apart = Math.hypot(...between(eyes)) / pixelSize();
  $("zoom").value = found ? Math.log2(50 / apart) : 0;
  zoom();
  rings[0].focus({ preventScroll: true });
  if ((await answer) !== "done" || !(isMoved || turn !== startingTurn)) return null;
  return { eyes, points: pointsToSend(), turn };
}

// Two eyes don't say which way up a face is, so a rotated picture adds an estimated mouth point.
function pointsToSend() {
  const ordered = eyes.toSorted((a, b) => turned(a, turn)[0] - turned(b, turn)[0]);
  const [across, down] = turned(between(ordered), turn);
  if (!turn || across < Math.abs(down)) return ordered;
  const drop = turned(between(ordered), 90);
  return [
    ...ordered,
    drop.map((by, axis) => (eyes[0][axis] + eyes[1][axis]) / 2 + MOUTH_DROP * by),
  ];
}

// How many of the image's pixels one screen pixel spans.
function pixelSize() {
  const { a, b } = layer.getScreenCTM();
  return 1 / Math.hypot(a, b);
}

function draw() {
  layer = drawPicture($("canvas"), preview, turn);
  layer.append(...rings);
  zoom();
}

function zoom() {
  const frame = $("canvas").parentElement;
  const { width, height } = $("canvas").viewBox.baseVal;
  const scale =
    Math.min(frame.offsetWidth / width, frame.offsetHeight / height) * 2 ** $("zoom").value;
  $("canvas").style.width = `${Math.floor(scale * width)}px`;
  $("canvas").style.height = `${Math.floor(scale * height)}px`;
  showRings();
  const [first, second] = rings.map((ring) => ring.getBoundingClientRect());
  const box = frame.getBoundingClientRect();
  frame.scrollBy(
    (first.left + second.right - box.left - box.right) / 2,
    (first.top + second.bottom - box.top - box.bottom) / 2,
  );
}

function showRings() {
  rings.forEach((ring, i) => {
    ring.setAttribute("cx", eyes[i][0]);
    ring.setAttribute("cy", eyes[i][1]);
    ring.setAttribute("r", RING_PIXELS * pixelSize());
    ring.classList.toggle("stale", i === 1 && next === 1);
  });
  $("eyes-hint").textContent = next
    ? "Now click the other pupil."
    : "Click each pupil, or move a ring with the arrow keys.";
}

function move(i, point) {
  const size = [preview.width, preview.height];
  eyes[i] = point.map((at, axis) => Math.min(Math.max(at, 0), size[axis] - 1));
  isMoved = true;
  showRings();
}

function nudge(event, i) {
  if (event.key !== "Enter" && !ARROWS[event.key]) return;
  event.preventDefault();
  if (event.key === "Enter") return $("eyes").close("done");
  const step = pixelSize() * (event.shiftKey ? 20 : 2);
  move(
    i,
    turned(ARROWS[event.key], -turn).map((by, axis) => eyes[i][axis] + step * by),
  );
}

on($("canvas"), "click", ({ clientX, clientY }) => {
  const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(layer.getScreenCTM().inverse());
  const point = [x, y];
  // The first click takes the nearer ring, so that one eye can be corrected alone.
  const distance = (eye) => Math.hypot(...between([eye, point]));
  if (!next && distance(eyes[1]) < distance(eyes[0])) eyes.reverse();
  next = 1 - next;
  move(1 - next, point);
});
on($("zoom"), "input", zoom);
on($("eyes-cancel"), "click", () => $("eyes").close());
on($("rotate"), "click", () => {
  turn = (turn + 90) % 360;
  draw();
});
