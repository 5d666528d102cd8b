import { PassThrough } from 'node:stream';
import { Unavailable, toHawserError } from '@hawser/sdk';
import type { Controller, ImportRequest, Move } from '@hawser/sdk/engine';
import type {
  AdminDefinition,
  ImportMessage,
  ImportRequest as ImportRequestMessage,
  Move as MoveMessage,
} from './generated/hawser/v1/admin.js';
import { kindOf, required } from './requests.js';
import type { Handlers } from './server.js';

/** The most that one message carries. Smaller writes are gathered while the last message is on its way. */
const PIECE_BYTES = 2 ** 20;

/** The admin service's calls that carry a volume's data. */
export function transferHandlers(controller: () => Controller): Handlers<AdminDefinition> {
  return {
    async *exportVolume({ kind, handle, parameters, decrypt, secrets }, caller) {
      const origin = { kind: kindOf(kind), handle: required(handle, 'handle') };
      const archive = new PassThrough({ readableHighWaterMark: PIECE_BYTES });
      controller()
        .exportVolume({ origin, parameters, decrypt }, archive, { ...caller, secrets })
        .then(
          () => archive.end(),
          (error: unknown) => archive.destroy(toHawserError(error)),
        );
      const chunks: AsyncIterable<Buffer> = archive;
      for await (const chunk of chunks)
        for (let at = 0; at < chunk.length; at += PIECE_BYTES) yield { data: chunk.subarray(at, at + PIECE_BYTES) };
    },

    async importVolume(stream, caller) {
      const importer = controller();
      const messages = stream[Symbol.asyncIterator]();
      const first = await nextOf(messages);
      const request = required(first.request, 'request');
      const archive = archiveOf(first, messages);
      return importer.importVolume(toImportRequest(request), archive, { ...caller, secrets: request.secrets });
    },

    rollBackVolume: ({ handle, snapshot, parameters, secrets }, caller) =>
      controller().rollBackVolume(
        { handle: required(handle, 'handle'), snapshot: required(snapshot, 'snapshot'), parameters },
        { ...caller, secrets },
      ),

    async moveVolume({ handle, node, parameters, secrets }, caller) {
      const request = { handle: required(handle, 'handle'), node: required(node, 'node'), parameters };
      return toMoveMessage(await controller().moveVolume(request, { ...caller, secrets }));
    },
    async getMove({ handle }, caller) {
      const move = await controller().getMove({ handle: required(handle, 'handle') }, caller);
      return { move: move && toMoveMessage(move) };
    },
    cancelMove: ({ handle }, caller) => controller().cancelMove({ handle: required(handle, 'handle') }, caller),
  };
}

async function* archiveOf(first: ImportMessage, rest: AsyncIterator<ImportMessage>): AsyncGenerator<Uint8Array> {
  for (let message = first; ; message = await nextOf(rest)) {
    if (message.data.length > 0) yield message.data;
    if (message.last) return;
  }
}

/** A stream that is cancelled may end as a whole one does, so only the message marked `last` is an end. */
async function nextOf(messages: AsyncIterator<ImportMessage>): Promise<ImportMessage> {
  const broken = (cause?: unknown): Unavailable =>
    new Unavailable('The client stopped before it had sent the whole archive. Import it again.', { cause });
  const next = await messages.next().catch((cause: unknown) => {
    throw broken(cause);
  });
  if (next.done) throw broken();
  return next.value;
}

function toImportRequest({ name, size, parameters, fsType, block, requisite }: ImportRequestMessage): ImportRequest {
  return {
    name: required(name, 'name'),
    size: size === undefined ? undefined : { required: size },
    parameters,
    usages: block || fsType ? [{ mode: 'ReadWriteOnce', block, fsType }] : undefined,
    requisite: requisite.length > 0 ? requisite.map(({ segments }) => segments) : undefined,
  };
}

function toMoveMessage({ progress, ...move }: Move): MoveMessage {
  return { ...move, doneBytes: progress?.done, totalBytes: progress?.total };
}
