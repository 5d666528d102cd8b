import { createHash } from 'node:crypto';
import { buffer } from 'node:stream/consumers';
import { type Extent, lengthOf } from '../host/extents.js';
import { ByteReader } from './byte-reader.js';
import { CHECKSUM, DISK, MANIFEST, type Manifest } from './manifest.js';
import { END, extendedHeaderOf, headerOf, padded, readMember, withPadding } from './members.js';

/** Each write costs a TLS record and a system call, so small pieces are gathered. */
const BATCH_BYTES = 2 ** 16;

/** Writes an archive: `begin`, then `disk` or `files`, then `end`. */
export class ArchiveWriter {
  private readonly hash = createHash('sha256');
  private batch: Buffer[] = [];
  private batched = 0;

  /** `send` resolves once it can take more. */
  constructor(private readonly send: (bytes: Buffer) => Promise<void>) {}

  async begin(manifest: Manifest): Promise<void> {
    const text = `${JSON.stringify(manifest, null, 2)}\n`;
    await this.add(Buffer.concat([headerOf(MANIFEST, Buffer.byteLength(text)), withPadding(text)]));
    await this.flush();
  }

  /** As a sparse file in GNU's format 1.0. `data` has the bytes of the extents. */
  async disk(size: number, extents: readonly Extent[], data: AsyncIterable<Buffer>): Promise<void> {
    // An empty extent at the end gives the file its length.
    const all = [...extents, { offset: size, length: 0 }];
    const map = withPadding(`${all.length}\n${all.map(({ offset, length }) => `${offset}\n${length}\n`).join('')}`);
    const records = {
      'GNU.sparse.major': 1,
      'GNU.sparse.minor': 0,
      'GNU.sparse.name': DISK,
      'GNU.sparse.realsize': size,
    };
    await this.add(extendedHeaderOf(DISK, records));
    await this.add(headerOf(`GNUSparseFile.0/${DISK}`, map.length + lengthOf(extents)));
    await this.add(map);
    for await (const piece of data) await this.add(piece);
  }

  /** Takes over the members of another tar file. */
  async files(tar: AsyncIterable<Uint8Array>): Promise<void> {
    const reader = new ByteReader(tar);
    for (let member; (member = await readMember(reader));) {
      for (const block of member.blocks) await this.add(block);
      for await (const piece of reader.stream(padded(member.size))) await this.add(piece);
    }
    // tar pads its last record, and must not find its pipe closed.
    await buffer(reader.rest());
  }

  /** The checksum is of all that comes before its own text. */
  async end(): Promise<void> {
    await this.add(headerOf(CHECKSUM, 65));
    await this.flush();
    await this.send(Buffer.concat([withPadding(`${this.hash.digest('hex')}\n`), END]));
  }

  private async add(bytes: Buffer): Promise<void> {
    if (bytes.length >= BATCH_BYTES / 2) await this.flush();
    this.batch.push(bytes);
    this.batched += bytes.length;
    if (bytes.length >= BATCH_BYTES / 2 || this.batched >= BATCH_BYTES) await this.flush();
  }

  private async flush(): Promise<void> {
    const [first, ...others] = this.batch;
    if (!first) return;
    const bytes = others.length === 0 ? first : Buffer.concat(this.batch);
    [this.batch, this.batched] = [[], 0];
    this.hash.update(bytes);
    await this.send(bytes);
  }
}
