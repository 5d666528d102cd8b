import type { Readable, Writable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { Refused, Unavailable, z } from '@hawser/sdk';
import { readFrom, writeTo } from '@hawser/sdk/util';
import { isSnapshotName } from '../names.js';

// A round is a series of parts: its manifest, a `zfs send` stream for each snapshot that it brings, and one for its mark. A part
// is a series of chunks, each after its length in four bytes, and ends with an empty one. ZFS checksums its streams.

const LENGTH_BYTES = 4;

const propertiesSchema = z.record(z.string().regex(/^\w[\w.:+-]*$/), z.string());

const manifestSchema = z.object({
  version: z.literal(1),
  /** The original's, as ZFS keeps them. */
  labels: z.string(),
  properties: propertiesSchema,
  /** Of Hawser's, oldest first. The first round brings them. A later one only says which are left. */
  snapshots: z.array(z.object({ name: z.string().refine(isSnapshotName), properties: propertiesSchema })),
  /** In the first round of a volume that ZFS encrypts. Its streams are raw. */
  keylocation: z.string().optional(),
});

export type Manifest = z.infer<typeof manifestSchema>;

export async function writeChunk(output: Writable, chunk: Uint8Array): Promise<void> {
  const length = Buffer.alloc(LENGTH_BYTES);
  length.writeUInt32BE(chunk.length);
  await writeTo(output, Buffer.concat([length, chunk]));
}

export function endPart(output: Writable): Promise<void> {
  return writeChunk(output, Buffer.alloc(0));
}

export async function writeManifest(output: Writable, manifest: Manifest): Promise<void> {
  await writeChunk(output, Buffer.from(JSON.stringify(manifest)));
  await endPart(output);
}

export class RoundReader {
  private readonly input: AsyncIterator<Uint8Array>;
  private unread: Uint8Array = Buffer.alloc(0);

  constructor(input: Readable) {
    this.input = readFrom(input);
  }

  async manifest(): Promise<Manifest> {
    const { data } = manifestSchema.safeParse(JSON.parse((await buffer(this.part())).toString()));
    if (data) return data;
    throw new Refused('The other node has sent a round that this Hawser cannot read. Run the same version on both.');
  }

  /** The last piece waits for the part's end, so that no reader can finish before the sender has. */
  async *part(): AsyncGenerator<Uint8Array> {
    let held: Uint8Array | undefined;
    for (let left; (left = await this.length()) > 0;) {
      while (left > 0) {
        if (held) yield held;
        held = await this.take(left);
        left -= held.length;
      }
    }
    if (held) yield held;
  }

  private async length(): Promise<number> {
    let bytes = Buffer.alloc(0);
    while (bytes.length < LENGTH_BYTES) bytes = Buffer.concat([bytes, await this.take(LENGTH_BYTES - bytes.length)]);
    return bytes.readUInt32BE();
  }

  private async take(most: number): Promise<Uint8Array> {
    while (this.unread.length === 0) {
      const next = await this.input.next();
      if (next.done) throw new Unavailable('The round was cut short: the other node has stopped sending.');
      this.unread = next.value;
    }
    const taken = this.unread.subarray(0, most);
    this.unread = this.unread.subarray(most);
    return taken;
  }
}
