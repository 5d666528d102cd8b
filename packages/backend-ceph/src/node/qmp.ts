import { randomUUID } from 'node:crypto';
import { connect } from 'node:net';
import { createInterface } from 'node:readline';
import { type Call, HawserError, Unavailable, messageOf, z } from '@hawser/sdk';
import { abortable, waitUntil } from '@hawser/sdk/util';

const greetingSchema = z.object({ QMP: z.object({ version: z.object({ qemu: z.object({ major: z.number() }) }) }) });

const replySchema = z.union([
  z.object({ id: z.string(), error: z.object({ desc: z.string() }) }),
  z.object({ id: z.string(), return: z.object({}) }),
]);

/** A connection in the QEMU Machine Protocol. The daemon has finished every command that was sent before it began. */
export interface Qmp {
  /** QEMU's major version. */
  readonly version: number;
  /** A command that was sent cannot be taken back, so this has no deadline. It ends with the answer or the daemon. */
  run(command: string, args?: object): Promise<void>;
}

/** QEMU serves one client at a time, and refuses more than one or two that wait. */
const busy = new Set<string>();

/** Runs `work` with a connection. If the call is aborted, the connection stays open until `work` has ended. */
export async function withQmp<T>(path: string, { signal }: Call, work: (qmp: Qmp) => Promise<T>): Promise<T> {
  await waitUntil(() => !busy.has(path) && busy.add(path).has(path), Infinity, signal);
  const socket = connect({ path });
  const input = createInterface({ input: socket });
  const lines = input[Symbol.asyncIterator]();
  socket.on('error', () => undefined); // Whoever reads the lines gets it.

  const nextLine = (): Promise<IteratorResult<string>> =>
    lines.next().catch((cause: unknown) => {
      throw new Unavailable(`qemu-storage-daemon cannot be reached (${messageOf(cause)}). Try again.`, { cause });
    });

  // Events come in between, and so may the answer to an earlier client's command.
  async function next<Message>(wanted: string, pick: (message: unknown) => Message | undefined): Promise<Message> {
    for (let line = await nextLine(); line.done !== true; line = await nextLine()) {
      const message = pick(JSON.parse(line.value));
      if (message !== undefined) return message;
    }
    throw new Unavailable(`qemu-storage-daemon ended before it sent ${wanted}.`);
  }

  async function run(execute: string, args: object = {}): Promise<void> {
    const id = randomUUID();
    socket.write(JSON.stringify({ execute, arguments: args, id }));
    const reply = await next(`its answer to ${execute}`, (message) => {
      const { data } = replySchema.safeParse(message);
      return data?.id === id ? data : undefined;
    });
    if ('error' in reply) {
      throw new HawserError('Internal', `qemu-storage-daemon refused ${execute}: ${reply.error.desc}.`);
    }
  }

  async function converse(): Promise<T> {
    try {
      // Nothing is sent before the greeting, so a stopped daemon finds no command to run when it wakes.
      const greeting = next('its greeting', (message) => greetingSchema.safeParse(message).data);
      const { QMP } = await abortable(greeting, signal);
      await abortable(run('qmp_capabilities'), signal);
      return await work({ version: QMP.version.qemu.major, run });
    } finally {
      input.close();
      socket.destroy();
      busy.delete(path);
    }
  }
  return abortable(converse(), signal);
}
