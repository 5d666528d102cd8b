import type { Hash } from 'node:crypto';
import { InvalidArgument } from '../errors.js';

/** An archive is not what it should be. */
export class BadArchive extends InvalidArgument {}

/** Takes a stream's bytes in the amounts that its format calls for. */
export class ByteReader {
  private readonly chunks: AsyncIterator<Uint8Array>;
  private left: Buffer = Buffer.alloc(0);
  /** How many bytes have been taken. */
  position = 0;

  constructor(
    source: AsyncIterable<Uint8Array>,
    /** Gets each byte as it is taken. */
    private readonly hash?: Hash,
  ) {
    this.chunks = source[Symbol.asyncIterator]();
  }

  async exactly(length: number): Promise<Buffer> {
    const first = await this.some(length);
    if (first.length === length) return first;
    const all = Buffer.allocUnsafe(length);
    for (let at = first.copy(all); at < length;) at += (await this.some(length - at)).copy(all, at);
    return all;
  }

  async *stream(length: number): AsyncGenerator<Buffer> {
    for (const end = this.position + length; this.position < end;) yield await this.some(end - this.position);
  }

  /** All that has not been taken. It is not hashed. */
  async *rest(): AsyncGenerator<Buffer> {
    while (await this.fill()) {
      const { left } = this;
      this.left = Buffer.alloc(0);
      yield left;
    }
  }

  private async some(most: number): Promise<Buffer> {
    if (most > 0 && this.left.length === 0 && !(await this.fill())) {
      throw new BadArchive(
        this.position === 0
          ? 'The archive is empty.'
          : `The archive is cut short: it ends after ${this.position} bytes. Export it again.`,
      );
    }
    const taken = this.left.subarray(0, most);
    this.left = this.left.subarray(taken.length);
    this.position += taken.length;
    this.hash?.update(taken);
    return taken;
  }

  private async fill(): Promise<boolean> {
    while (this.left.length === 0) {
      const next = await this.chunks.next();
      if (next.done) return false;
      this.left = Buffer.from(next.value.buffer, next.value.byteOffset, next.value.length);
    }
    return true;
  }
}
