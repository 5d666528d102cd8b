/** A range of a device, in bytes. */
export interface Extent {
  readonly offset: number;
  readonly length: number;
}

/** Keeps the memory of a transfer constant. */
export const MAX_EXTENTS = 65_536;

/** Ranges that are added in order. Once there are too many, those with the smallest gaps are joined. */
export class ExtentList {
  private list: Extent[] = [];
  private gap = 0;

  get extents(): readonly Extent[] {
    return this.list;
  }

  add(extent: Extent): void {
    this.append(extent);
    while (this.list.length > MAX_EXTENTS) {
      this.gap = Math.max(this.gap * 2, 4096);
      for (const one of this.list.splice(0)) this.append(one);
    }
  }

  private append({ offset, length }: Extent): void {
    const last = this.list.at(-1);
    if (last && offset - endOf(last) <= this.gap)
      this.list[this.list.length - 1] = { offset: last.offset, length: offset + length - last.offset };
    else this.list.push({ offset, length });
  }
}

export function endOf({ offset, length }: Extent): number {
  return offset + length;
}

export function lengthOf(extents: readonly Extent[]): number {
  return extents.reduce((sum, { length }) => sum + length, 0);
}
