// The viewer's page. A panel is greyed unless it was made for the very settings that the controls show.

const textLines = (lines) => lines.map((line) => Object.assign(document.createElement("div"), { textContent: line }));

class Column {
  constructor({ name, color, training }) {
    this.element = html(`<section class="colada-column"><h4></h4><small></small><footer></footer></section>`);
    [this.title, this.subtitle, this.caption] = this.element.children;
    [this.upper, this.lower] = [new Picture("image"), new Picture("error")];
    this.caption.before(this.upper.frame, this.lower.frame);
    this.name = this.title.textContent = this.title.title = name;
    this.title.style.color = color;
    this.subtitle.textContent = this.subtitle.title = training;
  }

  fill(panel, reference) {
    const image = panel.image ? unpacked(panel.image) : null;
    const error = reference && image && same(reference.settings, panel.settings) && !panel.settings.uncertainty;
    const values = error && image.values.map((value, i) => Math.abs(value - reference.values[i]));
    this.upper.show(image);
    this.lower.show(panel.bound ? unpacked(panel.bound) : error ? { ...image, values } : null);
    this.caption.replaceChildren(...textLines(panel.caption ?? []));
    this.panel = panel;
  }
}

function download({ name, data }) {
  const bytes = Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0));
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(new Blob([bytes])), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

class Page {
  constructor(model) {
    this.model = model;
    this.about = model.get("about");
    this.look = model.get("look");
    this.controls = new Controls(model);
    this.truth = new Column({ name: "reference", color: "inherit", training: "" });
    this.columns = this.about.models.map((each) => new Column(each));
    this.element = html(`
      <div class="colada" data-lm-suppress-shortcuts="true" data-jp-suppress-context-menu>
        <div class="colada-main">
          <div class="colada-columns"></div>
          <aside><div class="colada-curve"></div><figure><img alt=""><figcaption>k-space, log</figcaption></figure></aside>
        </div>
        <div class="colada-message" role="status"></div>
        <details class="colada-skipped"><summary></summary></details>
      </div>`);
    this.find = (selector) => this.element.querySelector(selector);
    const [bar, tools, more] = this.controls.element.children;
    [bar, this.find(".colada-main"), tools, this.find(".colada-message"), more].forEach((part, row) => (part.style.order = row));
    this.element.prepend(this.controls.element);
    this.truth.lower.frame.replaceWith((this.mask = html(`<img class="colada-picture" alt="The mask">`)));
    this.truth.upper.frame.after((this.absent = html(`<div class="colada-picture colada-absent">none</div>`)));
    this.find(".colada-columns").append(...[this.truth, ...this.columns].map((column) => column.element));
    this.find(".colada-skipped").hidden = !this.about.skipped.length;
    this.find(".colada-skipped summary").textContent = `${this.about.skipped.length} skipped file(s)`;
    this.find(".colada-skipped").append(...textLines(this.about.skipped));
    for (const { upper, lower } of [this.truth, ...this.columns]) [upper, lower].forEach((each) => handle(each, this));
    for (const button of bar.querySelectorAll("button")) button.onclick = () => this.save(button.dataset.format);
  }

  // What `handle` asks of a hand. The kernel hears of a look only once it has come to rest, for saved figures.
  turn(look) {
    this.look = look;
    this.paint();
    clearTimeout(this.resting);
    this.resting = setTimeout(() => this.tell(), 300);
  }
  tell() {
    this.model.set("look", this.look);
    this.model.save_changes();
  }
  reset() {
    this.turn(this.about.look);
  }
  point(pixel) {
    this.pixel = pixel;
    this.paint();
  }
  click(pixel) {
    if (this.model.get("settings").probing) this.controls.choose("lesion", pixel);
  }
  step(by) {
    const { slices, middle } = this.model.get("status");
    this.controls.choose("slice", clamp((this.model.get("settings").slice ?? middle) + by, 0, slices.length - 1));
  }

  save(format) {
    this.tell();
    this.model.send({ format, ticket: (this.ticket = Math.random()) });
    this.note = "Saving…";
    this.update();
  }
  saved(reply) {
    if (reply.ticket !== this.ticket) return; // another view of this viewer asked
    if (!reply.error) download(reply);
    this.note = reply.error ?? `Saved ${reply.name}`;
    this.update();
  }

  fillTruth() {
    const panel = this.model.get("truth");
    this.truth.fill(panel, null);
    this.absent.hidden = Boolean(panel.image);
    if (!panel.mask) return;
    [this.mask.src, this.find("aside img").src] = [panel.mask, panel.kspace];
    this.element.style.setProperty("--aspect", panel.aspect);
  }
  fill(number) {
    const reference = this.truth.upper.image && { ...this.truth.upper.image, settings: this.truth.panel.settings };
    this.columns[number].fill(this.model.get(`panel${number}`), reference);
  }

  update() {
    const [settings, status, curve] = ["settings", "status", "curve"].map((name) => this.model.get(name));
    const lost = this.model.get("lost") && "The viewer has stopped. Start it again, and open its new address.";
    const current = (part) => !lost && same(settings, part.settings);
    for (const { element, panel } of [this.truth, ...this.columns]) element.classList.toggle("colada-stale", !current(panel));
    for (const { element, name } of this.columns) element.hidden = settings.hidden.includes(name);
    this.find("aside").classList.toggle("colada-stale", !current(curve));
    this.find(".colada-curve").innerHTML = curve.svg ?? "";
    const error = lost || (current(status) && status.error);
    this.find(".colada-message").textContent = error || this.note || (current(status) ? status.remark : "Working…");
    this.find(".colada-message").classList.toggle("colada-error", Boolean(error));
    this.element.classList.toggle("colada-probing", settings.probing);
    this.paint();
  }

  paint() {
    const { look, about } = this;
    const { lesion, lesion_size, uncertainty } = { ...this.model.get("settings"), ...this.model.get("status").fixed };
    for (const name of ["zoom", "across", "down"]) this.element.style.setProperty(`--${name}`, look[name]);
    this.element.classList.toggle("colada-close", look.zoom >= 3);
    for (const { upper, lower, panel } of [this.truth, ...this.columns]) {
      upper.paint(panel.peak * (look.level - look.window / 2), panel.peak * (look.level + look.window / 2), GREY);
      lower.paint(0, panel.peak * look.error_range, about.palette);
      upper.place(upper.ring, lesion, lesion_size + 12, look);
      lower.ring.hidden = true;
      [upper, lower].forEach((picture) => picture.read(this.pixel, look));
    }
    const bar = html("<i></i>");
    bar.style.background = `linear-gradient(90deg, ${about.palette.filter((_, i) => i % 17 === 0).map((c) => `rgb(${c})`)})`;
    const what = uncertainty ? "Bound on 90% of the errors" : "Error";
    const top = `${Number((100 * look.error_range).toPrecision(2))}% of the maximum`;
    this.find(".colada-scale").replaceChildren(`${what}: 0 `, bar, ` ${top}`);
  }
}

function render({ model, el }) {
  const page = new Page(model);
  const numbers = page.columns.map((_, number) => number);
  const reactions = {
    settings: () => ((page.note = null), page.controls.update()),
    status: () => page.controls.update(),
    look: () => (page.look = model.get("look")),
    truth: () => (page.fillTruth(), numbers.forEach((number) => page.fill(number))),
    curve: () => {},
    lost: () => {},
    ...Object.fromEntries(numbers.map((number) => [`panel${number}`, () => page.fill(number)])),
  };
  for (const [name, react] of Object.entries(reactions)) {
    react();
    model.on(`change:${name}`, () => (react(), page.update()));
  }
  model.on("msg:custom", (reply) => page.saved(reply));
  page.update();
  el.append(page.element);
}

export default { render };
