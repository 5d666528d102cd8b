// Ceph's wire encoding, as the methods of its `rbd` object class take and give it. The kernel's client calls the same
// methods, so they do not change.

/** A string, a byte, a 64-bit number, or a map of strings. */
export type Value = string | number | bigint | ReadonlyMap<string, string>;

export function encode(...values: Value[]): Buffer {
  return Buffer.concat(
    values.flatMap((value) => {
      if (typeof value === 'string') return [count(Buffer.byteLength(value)), Buffer.from(value)];
      if (typeof value === 'number') return [Buffer.of(value)];
      if (typeof value !== 'bigint') return [count(value.size), encode(...[...value].flat())];
      const bytes = Buffer.alloc(8);
      bytes.writeBigInt64LE(value);
      return [bytes];
    }),
  );
}

function count(value: number): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32LE(value);
  return bytes;
}

export class Decoder {
  private offset = 0;

  constructor(private readonly bytes: Buffer) {}

  skip(length: number): this {
    this.offset += length;
    if (this.offset > this.bytes.length) throw new Error("An OSD's answer about an image is shorter than it must be.");
    return this;
  }

  byte(): number {
    return this.bytes.readUInt8(this.skip(1).offset - 1);
  }

  count(): number {
    return this.bytes.readUInt32LE(this.skip(4).offset - 4);
  }

  number(): number {
    return Number(this.bytes.readBigInt64LE(this.skip(8).offset - 8));
  }

  string(): string {
    const length = this.count();
    return this.bytes.toString('utf8', this.offset, this.skip(length).offset);
  }

  map(): Map<string, string> {
    return new Map(Array.from({ length: this.count() }, () => [this.string(), this.string()]));
  }
}
