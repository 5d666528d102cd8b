import { connect } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { type Call, Unavailable, type z } from '@hawser/sdk';

const LENGTH_BYTES = 4;

interface AdminCommand {
  readonly prefix: string;
  readonly [argument: string]: unknown;
}

/** Asks a Ceph program through its admin socket, which answers with a length and then JSON, or with an error as text. */
export async function queryAdminSocket<T>(
  path: string,
  command: AdminCommand,
  schema: z.ZodType<T>,
  call: Call,
): Promise<T> {
  const socket = connect({ path, signal: call.signal });
  socket.write(`${JSON.stringify({ format: 'json', ...command })}\0`);
  const reply = await buffer(socket);
  const text = reply.subarray(LENGTH_BYTES).toString();
  if (reply.length <= LENGTH_BYTES || reply.readUInt32BE() !== reply.length - LENGTH_BYTES) {
    throw new Unavailable(`The Ceph program at ${path} hung up before it had answered "${command.prefix}".`);
  }
  try {
    return schema.parse(JSON.parse(text));
  } catch (cause) {
    const said = text.slice(0, 200).trim();
    throw new Unavailable(`The Ceph program at ${path} gave an unexpected answer to "${command.prefix}": ${said}`, {
      cause,
    });
  }
}
