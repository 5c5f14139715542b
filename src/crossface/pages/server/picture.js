// A preview drawn as SVG, so that marks keep the image's own coordinates however it is turned.

export function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

// Draws the preview, turned clockwise by `turn` degrees, and gives the layer for marks.
export function drawPicture(svg, { width, height, image }, turn) {
  const [across, down] = turn % 180 ? [height, width] : [width, height];
  // Whole coordinates are pixels' centres.
  const layer = shape("g", {
    transform: `rotate(${turn}) translate(${0.5 - width / 2} ${0.5 - height / 2})`,
  });
  layer.append(shape("image", { href: image, x: -0.5, y: -0.5, width, height }));
  svg.setAttribute("viewBox", [-across / 2, -down / 2, across, down].join(" "));
  svg.replaceChildren(layer);
  return layer;
}

export function turned([x, y], degrees) {
  const point = new DOMMatrix().rotate(degrees).transformPoint({ x, y });
  return [point.x, point.y];
}

export const between = ([first, second]) => [second[0] - first[0], second[1] - first[1]];

// The clockwise quarter turn that brings these eyes nearest to level.
export function uprightTurn(eyes) {
  const [x, y] = between(eyes);
  return ((4 - Math.round(Math.atan2(y, x) / (Math.PI / 2))) % 4) * 90;
}

// Draws each face's box on a picture's layer, and the eyes of the one that is used.
export function markFaces(layer, boxes, picked, eyes = []) {
  for (const box of boxes.filter(Boolean)) {
    const [x, y, right, bottom] = box;
    const kind = box === picked ? "box picked" : "box";
    layer.append(shape("rect", { class: kind, x, y, width: right - x, height: bottom - y }));
  }
  for (const [cx, cy] of eyes)
    layer.append(shape("circle", { class: "eye", cx, cy, r: Math.hypot(...between(eyes)) / 8 }));
}
