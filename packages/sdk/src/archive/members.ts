import { Header } from 'tar/header';
import { BadArchive, type ByteReader } from './byte-reader.js';

export const BLOCK_BYTES = 512;

/** Two empty blocks end a tar file. */
export const END = Buffer.alloc(2 * BLOCK_BYTES);

/** A file's extended attributes are among its records. */
const MAX_RECORDS_BYTES = 16 * 2 ** 20;

const TYPES_WITHOUT_DATA = ['Link', 'SymbolicLink', 'CharacterDevice', 'BlockDevice', 'Directory', 'FIFO'];

/** The headers of one member of a tar file. */
export interface Member {
  readonly type: Header['type'];
  readonly path: string;
  readonly linkpath: string;
  /** Of its data, which is padded to whole blocks. */
  readonly size: number;
  /** Its extended header's. */
  readonly records: ReadonlyMap<string, string>;
  /** As they were read. */
  readonly blocks: readonly Buffer[];
}

export function padded(size: number): number {
  return Math.ceil(size / BLOCK_BYTES) * BLOCK_BYTES;
}

export function withPadding(text: string): Buffer {
  const bytes = Buffer.alloc(padded(Buffer.byteLength(text)));
  bytes.write(text);
  return bytes;
}

export function headerOf(path: string, size: number, type: 'File' | 'ExtendedHeader' = 'File'): Buffer {
  const block = Buffer.alloc(BLOCK_BYTES);
  new Header({ path, size, type, mode: 0o600, uid: 0, gid: 0, mtime: new Date() }).encode(block);
  return block;
}

/** The tar library has only the standard keywords, and sparse files need GNU's. */
export function extendedHeaderOf(path: string, records: Readonly<Record<string, string | number>>): Buffer {
  const lines = Object.entries(records).map(([key, value]) => {
    const line = ` ${key}=${value}\n`;
    // A record begins with its own length, digits included.
    return `${line.length + String(line.length + String(line.length).length).length}${line}`;
  });
  const text = lines.join('');
  return Buffer.concat([headerOf(`PaxHeaders/${path}`, text.length, 'ExtendedHeader'), withPadding(text)]);
}

/** Returns `undefined` at the end of the tar file. It takes only what GNU tar writes in the POSIX format, so the two cannot disagree. */
export async function readMember(reader: ByteReader): Promise<Member | undefined> {
  const blocks: Buffer[] = [];
  const damaged = (): BadArchive =>
    new BadArchive(`The archive is damaged before byte ${reader.position}. Export it again.`);
  const readHeader = async (path?: string): Promise<{ header: Header; hasData: boolean }> => {
    const block = await reader.exactly(BLOCK_BYTES);
    blocks.push(block);
    try {
      // The library reports no size for a folder, whatever its header says.
      return {
        header: new Header(block, 0, { path }),
        hasData: block.subarray(124, 135).some((byte) => byte !== 0x30),
      };
    } catch {
      throw damaged();
    }
  };

  let { header, hasData } = await readHeader();
  if (header.nullBlock) return undefined;
  let records = new Map<string, string>();
  let wholePath: string | undefined;
  if (header.cksumValid && header.type === 'ExtendedHeader') {
    const { size = Infinity } = header;
    if (!(size <= MAX_RECORDS_BYTES)) throw damaged();
    const body = await reader.exactly(padded(size));
    blocks.push(body);
    records = parseRecords(body.subarray(0, size)) ?? (await Promise.reject(damaged()));
    wholePath = records.get('GNU.sparse.name') ?? records.get('path');
    // The header has a path's first 100 bytes. If they end in a slash, the library would take a file for a folder.
    ({ header, hasData } = await readHeader(wholePath));
  }
  const { cksumValid, type } = header;
  const sizeText = records.get('size') ?? String(header.size);
  const size = Number(sizeText);
  const isKnown = type === 'File' || (TYPES_WITHOUT_DATA.includes(type) && !hasData && size === 0);
  if (!cksumValid || !isKnown || !/^\d{1,15}$/.test(sizeText)) throw damaged();
  const path = wholePath ?? header.path ?? '';
  return { type, path, linkpath: records.get('linkpath') ?? header.linkpath ?? '', size, records, blocks };
}

/** Each is `LENGTH KEY=VALUE` and a line break, and a value can have any bytes. */
function parseRecords(body: Buffer): Map<string, string> | undefined {
  const records = new Map<string, string>();
  for (let at = 0; at < body.length;) {
    const [space, equals] = [body.indexOf(' ', at), body.indexOf('=', at)];
    const end = at + Number(body.toString('latin1', at, space));
    if (!(at < space && space < equals && equals < end && body[end - 1] === 0x0a)) return undefined;
    records.set(body.toString('utf8', space + 1, equals), body.toString('utf8', equals + 1, end - 1));
    at = end;
  }
  return records;
}
