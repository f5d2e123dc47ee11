// The controls. They only pass on what was typed: `check` in controls.ipynb decides what is allowed.

const field = (name, label, unit, title) =>
  `<label title="${title}">${label} <input name="${name}" data-unit="${unit}" size="4"></label>`;

const CONTROLS = `
  <div class="colada-controls">
    <div class="colada-bar">
      <label class="colada-rate">Acceleration
        <input name="acceleration" type="range" min="2" max="32" step="any">
        <input name="acceleration" data-unit="X" size="4" aria-label="Acceleration, typed">
      </label>
      <label>Mask <select name="mask"></select></label>
      <label>Scan <select name="scan"></select></label>
      <label>Slice <input name="slice" type="range" min="0"> <output class="colada-slice"></output></label>
      <span>Save <button data-format="png">PNG</button> <button data-format="pdf">PDF</button></span>
    </div>
    <div class="colada-bar colada-tools">
      <label title="A bound that needs no reference"><input name="uncertainty" type="checkbox"> Error map</label>
      <label title="Click a picture to place a lesion"><input name="probing" type="checkbox"> Lesion probe</label>
      ${field("lesion_size", "Size", " px", "The lesion's diameter")}
      ${field("lesion_contrast", "Contrast", "%", "How much brighter than its tissue the lesion is; below 0, darker")}
      <span class="colada-scale"></span>
    </div>
    <details>
      <summary>Seed, centre, noise and models
        <small>Wheel: zoom · Drag: pan · Right or Shift drag: window · Double click: reset · Arrow keys: slices</small>
      </summary>
      <div class="colada-bar">
        ${field("seed", "Seed", "", "Draws another mask of this kind")}
        ${field("center_fraction", "Centre", "%", "The share of all lines that lie in the centre; empty for the usual")}
        ${field("noise", "Noise", "%", "Added noise, as a share of the slice's maximum")}
        <span class="colada-models"></span>
      </div>
    </details>
  </div>`;

const same = (one, other) => Object.keys(one).every((key) => JSON.stringify(one[key]) === JSON.stringify(other?.[key]));

// What a control stands for. Text that is no number goes on as text, to be refused by name.
function valueOf(input) {
  if (input.type === "checkbox") return input.checked;
  if (input.name === "mask") return input.value;
  if (input.type === "range" || input.name === "scan") return Math.round(input.value);
  const text = input.value.trim().replace(new RegExp(`\\s*${input.dataset.unit.trim()}$`, "i"), "").replace(",", ".");
  if (!text && input.name === "center_fraction") return null;
  if (!text || !Number.isFinite(Number(text))) return input.value;
  return input.dataset.unit === "%" ? Number((text / 100).toPrecision(12)) : Number(text);
}

function textOf(value, unit) {
  if (typeof value !== "number") return value ?? "";
  return `${Number((unit === "%" ? 100 * value : value).toPrecision(10))}${unit}`;
}

class Controls {
  constructor(model) {
    this.model = model;
    this.element = html(CONTROLS);
    this.inputs = [...this.element.querySelectorAll("[name]")];
    this.find = (selector) => this.element.querySelector(selector);
    for (const input of this.inputs) {
      const choose = () => this.choose(input.name, valueOf(input));
      input.addEventListener(input.type === "range" ? "input" : "change", choose);
      input.addEventListener("keydown", ({ key }) => key === "Enter" && choose()); // JupyterLab swallows its change
    }
    const { models, scans, trained } = model.get("about");
    this.find("[name=scan]").replaceChildren(...scans.map((name, number) => new Option(name, number)));
    this.find("[name=center_fraction]").placeholder = "usual";
    this.boxes = models.slice(1).map(({ name }) => {
      const box = Object.assign(html(`<input type="checkbox">`), { value: name });
      box.onchange = () => this.choose("hidden", this.boxes.filter((each) => !each.checked).map((each) => each.value));
      this.find(".colada-models").appendChild(html("<label></label>")).append(box, ` ${name}`);
      return box;
    });
    const rate = this.find(".colada-rate");
    trained?.forEach((end, side) => rate.style.setProperty(side ? "--to" : "--from", `${((end - 2) / 30) * 100}%`));
    if (trained) rate.title = `Green: every model was trained at ${trained[0]}X to ${trained[1]}X`;
  }

  choose(name, value) {
    const elsewhere = { scan: { slice: null, lesion: null }, slice: { lesion: null }, probing: { lesion: null } };
    const settings = { ...this.model.get("settings"), [name]: value, ...elsewhere[name] };
    if (same(settings, this.model.get("settings"))) return this.update();
    this.model.set("settings", settings);
    this.model.save_changes();
  }

  // The kernel says which controls do nothing here, and what is true in their place.
  update() {
    const { fixed, slices, middle, masks } = this.model.get("status");
    const shown = { ...this.model.get("settings"), ...fixed };
    shown.slice ??= middle;
    const kinds = [...new Set([...masks, shown.mask])];
    const mask = this.find("[name=mask]");
    if (kinds.join() !== [...mask.options].map((option) => option.value).join()) {
      mask.replaceChildren(...kinds.map((kind) => new Option(kind, kind)));
    }
    this.find("[name=slice]").max = slices.length - 1;
    this.find(".colada-slice").textContent = slices[shown.slice] ?? "";
    for (const input of this.inputs) {
      const value = shown[input.name];
      input.disabled = input.name in fixed || (input.name === "slice" && slices.length < 2);
      if (input.name.startsWith("lesion_")) input.parentElement.hidden = !shown.probing;
      if (input.type === "checkbox") input.checked = value;
      else if ("unit" in input.dataset) input.value = textOf(value, input.dataset.unit);
      else input.value = value;
    }
    for (const box of this.boxes) box.checked = !shown.hidden.includes(box.value);
  }
}
