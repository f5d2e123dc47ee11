// Pictures that the browser zooms, pans, windows and reads by itself. Mirrors `Look` in controls.ipynb.

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const GREY = Array.from({ length: 256 }, (_, level) => [level, level, level]);

function html(markup) {
  const template = document.createElement("template");
  template.innerHTML = markup.trim();
  return template.content.firstChild;
}

// The inverse of `packed` in panels.ipynb.
function unpacked({ rows, columns, top, data }) {
  const text = atob(data);
  const values = new Float32Array(rows * columns);
  for (let i = 0; i < values.length; i++) {
    values[i] = ((text.charCodeAt(2 * i) + 256 * text.charCodeAt(2 * i + 1)) / 65535) * top;
  }
  return { rows, columns, values };
}

class Picture {
  constructor(kind) {
    this.frame = html(`
      <div class="colada-picture" data-kind="${kind}" tabindex="0">
        <canvas></canvas><i class="colada-lesion"></i><i class="colada-pointer"></i><output></output>
      </div>`);
    [this.canvas, this.ring, this.pointer, this.output] = this.frame.children;
    this.show(null);
  }

  show(image) {
    this.image = image;
    this.painted = null;
    this.frame.hidden = !image;
    if (!image) return;
    Object.assign(this.canvas, { width: image.columns, height: image.rows });
    this.frame.style.setProperty("--aspect", image.columns / image.rows);
  }

  paint(low, high, palette) {
    if (!this.image || this.painted === `${low} ${high}`) return;
    this.painted = `${low} ${high}`;
    const { rows, columns, values } = this.image;
    const colors = new Uint32Array(new Uint8Array(palette.flatMap((color) => [...color, 255])).buffer);
    const pixels = new Uint32Array(values.length);
    values.forEach((value, i) => (pixels[i] = colors[clamp(Math.round((255 * (value - low)) / (high - low)), 0, 255)]));
    this.canvas.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(pixels.buffer), columns, rows), 0, 0);
  }

  // Puts `mark` on the pixel [row, column], `size` pixels across. With no pixel it hides the mark.
  place(mark, pixel, size, { zoom, across, down }) {
    mark.hidden = !(pixel && this.image);
    if (mark.hidden) return;
    const percent = (index, count, origin) => `${100 * (((index + 0.5) / count - origin) * zoom + origin)}%`;
    mark.style.top = percent(pixel[0], this.image.rows, down);
    mark.style.left = percent(pixel[1], this.image.columns, across);
    mark.style.width = `${(100 * size * zoom) / this.image.columns}%`;
  }

  read(pixel, look) {
    this.place(this.pointer, pixel, 1, look);
    const value = pixel && this.image?.values[pixel[0] * this.image.columns + pixel[1]];
    this.output.textContent = value == null ? "" : Number(value.toPrecision(3));
  }

  pixelAt({ clientX, clientY }) {
    const box = this.canvas.getBoundingClientRect();
    const index = (share, count) => clamp(Math.floor(share * count), 0, count - 1);
    return [index((clientY - box.top) / box.height, this.image.rows), index((clientX - box.left) / box.width, this.image.columns)];
  }
}

// The look after zooming by `factor`, with the point at the shares (x, y) of the frame staying where it is.
function zoomed(look, factor, x, y) {
  const zoom = clamp(look.zoom * factor, 1, 16);
  const origin = (old, share) =>
    zoom === 1 ? 0.5 : clamp((old + (share - old) / look.zoom - share / zoom) / (1 - 1 / zoom), 0, 1);
  return { ...look, zoom, across: origin(look.across, x), down: origin(look.down, y) };
}

// The look after a drag by the shares (x, y) of a frame.
function dragged(look, action, x, y) {
  if (action === "error") return { ...look, error_range: clamp(look.error_range * 4 ** (x + y), 0.005, 1) };
  if (action === "image") {
    return { ...look, window: clamp(look.window * 4 ** x, 0.02, 4), level: clamp(look.level + y / 2, 0, 2) };
  }
  const moved = (origin, by) => (look.zoom === 1 ? origin : clamp(origin - by / (look.zoom - 1), 0, 1));
  return { ...look, across: moved(look.across, x), down: moved(look.down, y) };
}

// Ties the mouse and the keys on `picture` to `hand`, which all pictures of a viewer share.
function handle(picture, hand) {
  const { frame } = picture;
  let drag = null;
  const on = (name, react) =>
    frame.addEventListener(name, (event) => {
      if (react(event, frame.getBoundingClientRect()) === false) return;
      event.preventDefault();
      event.stopPropagation();
    });
  on("wheel", (event, box) => {
    if (hand.look.zoom === 1 && event.deltaY > 0) return false; // nothing to zoom out of, so the page scrolls
    const [x, y] = [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
    hand.turn(zoomed(hand.look, 2 ** -clamp(event.deltaY / 300, -0.5, 0.5), x, y));
  });
  on("pointerdown", (event) => {
    frame.focus({ preventScroll: true });
    frame.setPointerCapture(event.pointerId);
    drag = { start: event, look: hand.look, action: event.button || event.shiftKey ? frame.dataset.kind : "pan" };
  });
  on("pointermove", (event, box) => {
    if (!drag) return hand.point(picture.pixelAt(event));
    const [x, y] = [event.clientX - drag.start.clientX, event.clientY - drag.start.clientY];
    drag.moved ||= Math.hypot(x, y) > 3;
    if (drag.moved) hand.turn(dragged(drag.look, drag.action, x / box.width, y / box.height));
  });
  on("pointerup", (event) => {
    if (drag?.action === "pan" && !drag.moved) hand.click(picture.pixelAt(event));
    drag = null;
  });
  on("pointerleave", () => hand.point(null));
  on("dblclick", () => hand.reset());
  on("contextmenu", () => {});
  on("keydown", ({ key }) => {
    const step = { ArrowUp: 1, ArrowRight: 1, ArrowDown: -1, ArrowLeft: -1 }[key];
    return step ? hand.step(step) : false;
  });
}
