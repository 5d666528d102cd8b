import { z } from 'zod';
import { type Endpoint, endpointSchema } from '../../cluster/channels.js';
import type { Call } from '../../contracts/call.js';
import type { Pass } from '../../contracts/transfer.js';
import type { Labels } from '../../contracts/volume-manager.js';
import type { ClassParameters } from '../api.js';
import { type Arrival, arrivalSchema } from './records.js';

// What a transfer asks of nodes. Requests and answers travel through the store, so they are a stored format.

/** The `workVersion` from which nodes take these. */
export const TRANSFER_WORK_VERSION = 2;

export interface SendRequest {
  readonly handle: string;
  readonly via: Endpoint;
  /** The transfer's. */
  readonly id: string;
  /** What opens a volume whose key is in a provider: that key, the call's passphrase, or one that the manifest has. */
  readonly opener: 'key' | 'secret' | 'manifest';
  /** For the manifest. */
  readonly parameters?: ClassParameters;
}

export interface ReceiveRequest {
  readonly handle: string;
  readonly via: Endpoint;
  /** That of the volume's mark. */
  readonly id: string;
  /** The bytes that its pool had free before it was made. */
  readonly room?: number;
  /** If so, an archive that is cut short means that the sender has stopped. */
  readonly isFromNode: boolean;
}

/** What an archive has turned out to hold. */
export interface Received {
  readonly blank?: boolean;
  readonly fsType?: string;
}

export interface MoveStep {
  readonly handle: string;
  readonly attempt: string;
}

/** The original of a move. */
export interface Departure {
  readonly ref: string;
  readonly id: string;
  readonly size: number;
  readonly labels: Labels;
  readonly parameters: ClassParameters;
  readonly snapshots: readonly string[];
}

export interface RoundRequest extends MoveStep {
  readonly via: Endpoint;
  readonly pass: Pass;
}

export interface TransferWork {
  listen(request: { readonly peers: readonly string[] }, call: Call): Promise<Endpoint>;
  /** Of what this node sends on that channel. */
  progress(request: { readonly channel: string }, call: Call): Promise<{ done?: number; total?: number }>;
  send(request: SendRequest, call: Call): Promise<unknown>;
  receive(request: ReceiveRequest, call: Call): Promise<Received>;

  // A move, on the node that it leaves.
  /** Marks the volume as `moving`, or as `leaving` if the move is that far. */
  depart(request: MoveStep, call: Call): Promise<Departure>;
  /** Detaches it once no pod has it. It answers with nothing if one still does after a few seconds. */
  vacate(request: MoveStep, call: Call): Promise<{ departure?: Departure }>;
  sendRound(request: RoundRequest, call: Call): Promise<unknown>;
  /** Lets it be used again, after the move was given up. */
  stay(request: MoveStep, call: Call): Promise<unknown>;

  // On the node that it goes to.
  /** Prepares for the first round of a try. */
  expect(request: MoveStep & { readonly departure: Departure }, call: Call): Promise<{ base?: string; room?: number }>;
  receiveRound(
    request: RoundRequest & { readonly departure: Departure; readonly isLast: boolean; readonly room?: number },
    call: Call,
  ): Promise<unknown>;
  activate(request: MoveStep, call: Call): Promise<Arrival>;

  /** Removes the original once the copy is in charge, or the copy once the move was given up. */
  discard(request: MoveStep, call: Call): Promise<unknown>;
}

export type WorkSchemas<Work extends Record<keyof Work, (request: never, call: Call) => unknown>> = {
  readonly [Name in keyof Work]: readonly [
    request: z.ZodType<Parameters<Work[Name]>[0]>,
    answer: z.ZodType<Awaited<ReturnType<Work[Name]>>>,
  ];
};

export function transferSchemas(): WorkSchemas<TransferWork> {
  const [text, number] = [z.string(), z.number().optional()];
  const strings = z.record(text, text);
  const step = z.object({ handle: text, attempt: text });
  const departure = z.object({
    ref: text,
    id: text,
    size: z.number(),
    labels: strings,
    parameters: strings,
    snapshots: z.array(text),
  });
  const round = step.extend({ via: endpointSchema, pass: z.object({ mark: text, base: text.optional() }) });
  return {
    listen: [z.object({ peers: z.array(text) }), endpointSchema],
    progress: [z.object({ channel: text }), z.object({ done: number, total: number })],
    send: [
      z.object({
        handle: text,
        via: endpointSchema,
        id: text,
        opener: z.enum(['key', 'secret', 'manifest']),
        parameters: strings.optional(),
      }),
      z.unknown(),
    ],
    receive: [
      z.object({ handle: text, via: endpointSchema, id: text, room: number, isFromNode: z.boolean() }),
      z.object({ blank: z.boolean().optional(), fsType: text.optional() }),
    ],
    depart: [step, departure],
    vacate: [step, z.object({ departure: departure.optional() })],
    sendRound: [round, z.unknown()],
    stay: [step, z.unknown()],
    expect: [step.extend({ departure }), z.object({ base: text.optional(), room: number })],
    receiveRound: [round.extend({ departure, isLast: z.boolean(), room: number }), z.unknown()],
    activate: [step, arrivalSchema],
    discard: [step, z.unknown()],
  };
}
