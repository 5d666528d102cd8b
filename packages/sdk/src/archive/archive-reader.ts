import { createHash } from 'node:crypto';
import { z } from 'zod';
import { piecesOf } from '../host/disk-io.js';
import { type Extent, MAX_EXTENTS, endOf, lengthOf } from '../host/extents.js';
import { BadArchive, ByteReader } from './byte-reader.js';
import { ARCHIVE_VERSION, CHECKSUM, DISK, FILES, MANIFEST, type Manifest, manifestSchema } from './manifest.js';
import { BLOCK_BYTES, END, type Member, padded, readMember } from './members.js';

const MAX_MANIFEST_BYTES = 2 ** 16;

/** Reads an archive: `manifest`, then `disk` or `files`. Each of those two ends without an error only if all of it is sound. */
export class ArchiveReader {
  private readonly hash = createHash('sha256');
  private readonly reader: ByteReader;
  /** Whether it has been read to its end, and its checksum matches. */
  isVerified = false;

  constructor(source: AsyncIterable<Uint8Array>) {
    this.reader = new ByteReader(source, this.hash);
  }

  async manifest(): Promise<Manifest> {
    return (await readManifest(this.reader)).manifest;
  }

  /** Yields the pieces of an image of that size, in order. */
  async *disk(size: number): AsyncGenerator<{ offset: number; piece: Buffer }> {
    const { reader } = this;
    const member = await readMember(reader);
    if (member?.path !== DISK || member.records.get('GNU.sparse.realsize') !== String(size))
      throw misplaced(member, DISK);
    const start = reader.position;
    const extents = await this.readMap(size);
    if (reader.position - start + lengthOf(extents) !== member.size) throw damagedMap();
    for (const { offset, length } of piecesOf(extents)) yield { offset, piece: await reader.exactly(length) };
    await this.verify(await readMember(reader));
  }

  /** Yields a tar file of the folder `files` alone. */
  async *files(): AsyncGenerator<Buffer> {
    const { reader } = this;
    let member;
    while ((member = await readMember(reader)) && member.path !== CHECKSUM) {
      refuseEscape(member.path);
      if (member.type === 'Link') refuseEscape(member.linkpath);
      yield* member.blocks;
      yield* reader.stream(padded(member.size));
    }
    await this.verify(member);
    yield END;
  }

  /** Lines of digits: a count, and then each extent's offset and length. */
  private async readMap(size: number): Promise<Extent[]> {
    const numbers: number[] = [];
    const isWhole = (): boolean => numbers.length > 2 * (numbers[0] ?? Infinity);
    for (let rest = ''; !isWhole();) {
      const lines = (rest + (await this.reader.exactly(BLOCK_BYTES)).toString('latin1')).split('\n');
      rest = lines.pop() ?? '';
      if (lines.length === 0 || !lines.every((line) => /^\d{1,16}$/.test(line))) throw damagedMap();
      numbers.push(...lines.map(Number));
      if ((numbers[0] ?? 0) > MAX_EXTENTS + 1) throw damagedMap();
    }
    const extents: Extent[] = [];
    for (let at = 1; at < numbers.length; at += 2) {
      const extent = { offset: numbers[at] ?? NaN, length: numbers[at + 1] ?? NaN };
      const last = extents.at(-1);
      if (!(extent.offset >= (last ? endOf(last) : 0) && endOf(extent) <= size && extent.length % BLOCK_BYTES === 0))
        throw damagedMap();
      extents.push(extent);
    }
    return extents;
  }

  private async verify(member: Member | undefined): Promise<void> {
    const { hash, reader } = this;
    if (member?.path !== CHECKSUM || padded(member.size) !== BLOCK_BYTES) throw misplaced(member, CHECKSUM);
    const computed = hash.copy().digest('hex');
    if ((await reader.exactly(BLOCK_BYTES)).toString('latin1', 0, member.size).trim() !== computed)
      throw new BadArchive('The archive is damaged: its checksum does not match. Export it again.');
    const refuseData = (bytes: Buffer): void => {
      if (bytes.some(Boolean))
        throw new BadArchive('The archive has more data after its end. Import one archive at a time.');
    };
    refuseData(await reader.exactly(END.length));
    for await (const bytes of reader.rest()) refuseData(bytes);
    this.isVerified = true;
  }
}

/** Reads the manifest, and gives back the whole archive. */
export async function peekManifest(
  source: AsyncIterable<Uint8Array>,
): Promise<{ manifest: Manifest; archive: AsyncIterable<Buffer> }> {
  const reader = new ByteReader(source);
  const { manifest, blocks } = await readManifest(reader);
  async function* whole(): AsyncGenerator<Buffer> {
    yield* blocks;
    yield* reader.rest();
  }
  return { manifest, archive: whole() };
}

async function readManifest(reader: ByteReader): Promise<{ manifest: Manifest; blocks: Buffer[] }> {
  const foreign = (cause?: unknown): BadArchive =>
    new BadArchive(
      `This is no archive from \`hawser volume export\`, which begins with ${MANIFEST}. If it is compressed, unpack it in a pipe.`,
      { cause },
    );
  const member = await readMember(reader).catch((error: unknown) => {
    throw error instanceof BadArchive && reader.position > 0 ? foreign(error) : error;
  });
  if (member?.path !== MANIFEST || member.size > MAX_MANIFEST_BYTES) throw foreign();
  const body = await reader.exactly(padded(member.size));
  let value: unknown;
  try {
    value = JSON.parse(body.toString('utf8', 0, member.size));
  } catch (cause) {
    throw new BadArchive(`The archive is damaged: its ${MANIFEST} is not JSON. Export it again.`, { cause });
  }
  const { data: manifest, error } = manifestSchema.safeParse(value);
  if (manifest) return { manifest, blocks: [...member.blocks, body] };
  const { version = 0 } = z.object({ version: z.number() }).safeParse(value).data ?? {};
  if (version > ARCHIVE_VERSION)
    throw new BadArchive(`The archive is from a newer Hawser (format ${version}). Upgrade this one.`);
  throw new BadArchive(
    `The archive's ${MANIFEST} is wrong at "${error.issues[0]?.path.join('.') ?? ''}". Export it again.`,
  );
}

/** GNU tar itself writes nothing through a symbolic link that leads out. */
function refuseEscape(path: string): void {
  const [top, ...below] = path.split('/');
  if (top === FILES && !below.includes('..') && !path.includes('\0')) return;
  throw new BadArchive(`The archive's entry ${JSON.stringify(path)} would land outside the volume.`);
}

function misplaced(member: Member | undefined, expected: string): BadArchive {
  const found = member ? `has ${JSON.stringify(member.path)}` : 'ends';
  return new BadArchive(`The archive ${found} where its ${expected} should be. It was changed after its export.`);
}

function damagedMap(): BadArchive {
  return new BadArchive(`The archive is damaged: the map of its ${DISK} is wrong. Export it again.`);
}
