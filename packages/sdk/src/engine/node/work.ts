import { z } from 'zod';
import type { Call } from '../../contracts/call.js';
import { TRANSFER_WORK_VERSION, type TransferWork, type WorkSchemas, transferSchemas } from '../transfer/work.js';

// What a controller asks of the node that has a volume. Requests and answers travel through the store, so they are a
// stored format.

export const WORK_SERVICE = 'engine-attachments';

/** Nodes publish it. One that does not is of the first release, and would never answer. */
export const WORK_VERSION = TRANSFER_WORK_VERSION;

/** The longest that writers wait for a snapshot. */
export const FREEZE_MS = 5000;

/** Names one attachment. */
export interface Held {
  readonly key: string;
  readonly token: string;
}

export interface NodeWork extends TransferWork {
  /** Answers at once. Only a filesystem on a block device can be frozen. */
  canFreeze(request: Held, call: Call): Promise<boolean>;
  /** Writes out what the filesystem has in memory, while its writers go on. */
  flush(request: Held, call: Call): Promise<unknown>;
  /** Resolves once the filesystem is frozen. It thaws by itself within `FREEZE_MS` of the request. */
  freeze(request: Held & { readonly id: string }, call: Call): Promise<unknown>;
  /** Says whether that freeze held until now. */
  thaw(request: { readonly id: string }, call: Call): Promise<boolean>;
  /** Applies the limits that the hold has. */
  limit(request: Held, call: Call): Promise<{ unenforced?: string }>;
  trim(request: Held, call: Call): Promise<{ bytes: number }>;
  /** Attaches the volume for this, unless the node has it. */
  rekey(request: { readonly handle: string }, call: Call): Promise<unknown>;
}

let schemas: WorkSchemas<NodeWork> | undefined;

/** Built once, at the first task: that takes longer than most tasks do. */
export function workSchemas(): WorkSchemas<NodeWork> {
  return (schemas ??= buildSchemas());
}

function buildSchemas(): WorkSchemas<NodeWork> {
  const [held, id] = [z.object({ key: z.string(), token: z.string() }), z.string()];
  return {
    ...transferSchemas(),
    canFreeze: [held, z.boolean()],
    flush: [held, z.unknown()],
    freeze: [held.extend({ id }), z.unknown()],
    thaw: [z.object({ id }), z.boolean()],
    limit: [held, z.object({ unenforced: z.string().optional() })],
    trim: [held, z.object({ bytes: z.number() })],
    rekey: [z.object({ handle: z.string() }), z.unknown()],
  };
}
