import { z } from 'zod';
import type { Call } from '../../contracts/call.js';

// What a controller asks of the node that has a volume. Requests and answers travel through the store, so they are a
// stored format.

export const WORK_SERVICE = 'engine-attachments';

/** Nodes publish it. One that does not is of the first release, and would never answer. */
export const WORK_VERSION = 1;

/** The longest that writers wait for a snapshot. */
export const FREEZE_MS = 5000;

/** Names one attachment. */
export interface Held {
  readonly key: string;
  readonly token: string;
}

export interface NodeWork {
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

type Schemas = {
  readonly [Name in keyof NodeWork]: readonly [
    request: z.ZodType<Parameters<NodeWork[Name]>[0]>,
    answer: z.ZodType<Awaited<ReturnType<NodeWork[Name]>>>,
  ];
};

export function workSchemas(): Schemas {
  const [held, id] = [z.object({ key: z.string(), token: z.string() }), z.string()];
  return {
    canFreeze: [held, z.boolean()],
    flush: [held, z.unknown()],
    freeze: [held.extend({ id }), z.unknown()],
    thaw: [z.object({ id }), z.boolean()],
    limit: [held, z.object({ unenforced: z.string().optional() })],
    trim: [held, z.object({ bytes: z.number() })],
    rekey: [z.object({ handle: z.string() }), z.unknown()],
  };
}
