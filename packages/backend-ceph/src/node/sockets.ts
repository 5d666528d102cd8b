import { connect } from 'node:net';
import { createInterface } from 'node:readline';
import { buffer } from 'node:stream/consumers';
import { type Call, HawserError, Refused, Unavailable, z } from '@hawser/sdk';

const MAX_PATH_BYTES = 107;

export function checkSocketPath(path: string): string {
  if (Buffer.byteLength(path) <= MAX_PATH_BYTES) return path;
  throw new Refused(`${path} is too long for a socket. Choose a data folder with a shorter path.`);
}

/** Asks a Ceph program through its admin socket, which answers with a length and then JSON. */
export async function askCeph(path: string, prefix: string, { signal }: Call): Promise<unknown> {
  const socket = connect({ path, signal });
  socket.write(`${JSON.stringify({ prefix })}\0`);
  return JSON.parse((await buffer(socket)).subarray(4).toString());
}

const qmpReply = z.object({ id: z.literal('hawser').optional(), error: z.object({ desc: z.string() }).optional() });

/** Runs one command of the QEMU Machine Protocol. */
export async function tellQemu(path: string, execute: string, args: object, { signal }: Call): Promise<void> {
  const socket = connect({ path, signal });
  try {
    socket.write(
      JSON.stringify({ execute: 'qmp_capabilities' }) + JSON.stringify({ execute, arguments: args, id: 'hawser' }),
    );
    for await (const line of createInterface({ input: socket })) {
      const { id, error } = qmpReply.parse(JSON.parse(line));
      if (error) throw new HawserError('Internal', `qemu-storage-daemon refused ${execute}: ${error.desc}.`);
      if (id) return;
    }
    throw new Unavailable(`qemu-storage-daemon ended without answering ${execute}.`);
  } finally {
    socket.destroy();
  }
}
