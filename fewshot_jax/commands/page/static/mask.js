/** A class id for each pixel of a picture. Its compact form is pairs of an id and a length. */

/** @typedef {[number, number]} Point */

export class Mask {
  /** @param {number} width @param {number} height @param {Uint32Array} runs */
  constructor(width, height, runs) {
    this.width = width;
    this.height = height;
    this.ids = new Uint8Array(width * height);
    this.restore(runs);
  }

  /** @param {Uint32Array} runs */
  restore(runs) {
    for (let i = 0, at = 0; i < runs.length; at += runs[i + 1], i += 2) {
      this.ids.fill(runs[i], at, at + runs[i + 1]);
    }
  }

  runs() {
    const { ids } = this;
    const fours = new Int32Array(ids.buffer, 0, ids.length >> 2); // Long runs go four at a time.
    const runs = [];
    for (let start = 0, end = 0; start < ids.length; start = end) {
      const id = ids[start];
      const four = Math.imul(id, 0x01010101);
      while (end % 4 && ids[end] === id) end += 1;
      if (end % 4 === 0) while (fours[end >> 2] === four) end += 4;
      while (ids[end] === id) end += 1;
      runs.push(id, end - start);
    }
    return Uint32Array.from(runs);
  }

  /** @param {Point} point */
  holds([x, y]) {
    return x >= 0 && y >= 0 && x < this.width && y < this.height;
  }

  /** @param {Point} point */
  index([x, y]) {
    return Math.floor(y) * this.width + Math.floor(x);
  }

  /**
   * Gives `id` to the pixels that an outline covers, or `only` to those of one class among them.
   * @param {Uint32Array} outline @param {number} id @param {number} [only]
   */
  cover(outline, id, only) {
    const { ids } = this;
    for (let i = 0, at = 0; i < outline.length; at += outline[i + 1], i += 2) {
      if (!outline[i]) continue;
      const end = at + outline[i + 1];
      if (only === undefined) ids.fill(id, at, end);
      else for (let j = at; j < end; j += 1) if (ids[j] === only) ids[j] = id;
    }
  }

  /** Paints with a round brush. @param {Point} from @param {Point} to @param {number} radius @param {number} id */
  stroke([x0, y0], [x1, y1], radius, id) {
    const r = Math.max(radius, 0.71); // The smallest that always covers a pixel's centre.
    const steps = Math.ceil(Math.hypot(x1 - x0, y1 - y0) / Math.max(r / 4, 0.5)) || 1;
    for (let step = 0; step <= steps; step += 1) {
      const x = x0 + ((x1 - x0) * step) / steps - 0.5;
      const y = y0 + ((y1 - y0) * step) / steps - 0.5;
      const last = Math.min(y + r, this.height - 1);
      for (let row = Math.max(Math.ceil(y - r), 0); row <= last; row += 1) {
        const half = Math.sqrt(Math.max(r * r - (row - y) ** 2, 0));
        const left = Math.max(Math.ceil(x - half), 0);
        const right = Math.min(Math.floor(x + half) + 1, this.width);
        if (left < right) this.ids.fill(id, row * this.width + left, row * this.width + right);
      }
    }
  }
}

/** Returns the id at a pixel's index. @param {Uint32Array} runs @param {number} index */
export function idAt(runs, index) {
  let i = 0;
  for (let end = runs[1]; end <= index; end += runs[i + 1]) i += 2;
  return runs[i];
}

/** @param {Response} response */
export async function runsOf(response) {
  return new Uint32Array(await response.arrayBuffer());
}
