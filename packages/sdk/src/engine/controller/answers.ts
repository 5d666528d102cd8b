import { z } from 'zod';
import { limitsSchema } from '../../host/io-limits.js';
import type { SnapshotInfo, VolumeInfo } from '../api.js';
import { TRANSFER_STATES } from '../volumes/transfer-mark.js';

// What a node's answers are checked against. Their fields are a stored format.

const strings = z.record(z.string(), z.string());

/** For an operation whose only answer is that it has ended. */
export const noAnswer: z.ZodType<undefined> = z.unknown().transform(() => undefined);

export const snapshotInfoSchema: z.ZodType<SnapshotInfo> = z.lazy(() =>
  z.object({
    handle: z.string(),
    name: z.string(),
    volume: z.string(),
    size: z.number(),
    createdAt: z.string(),
    group: z.string().optional(),
    groupName: z.string().optional(),
    attempt: z.string().optional(),
  }),
);

export const volumeInfoSchema: z.ZodType<VolumeInfo> = z.lazy(() =>
  z.object({
    handle: z.string(),
    name: z.string(),
    size: z.number(),
    kind: z.enum(['block', 'filesystem']),
    attributes: strings,
    node: z.string().optional(),
    topology: strings.optional(),
    origin: z.object({ kind: z.enum(['snapshot', 'volume']), handle: z.string() }).optional(),
    fsType: z.string().optional(),
    claim: z.object({ name: z.string(), namespace: z.string() }).optional(),
    failover: z.enum(['auto', 'manual']),
    recycle: z.boolean(),
    encrypted: z.literal(true).optional(),
    limits: limitsSchema.optional(),
    takenOverFrom: z.string().optional(),
    transfer: z.object({ state: z.enum(TRANSFER_STATES), id: z.string() }).optional(),
    key: z.string().optional(),
    problem: z.string().optional(),
  }),
);
