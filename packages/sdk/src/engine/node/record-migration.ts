import { z } from 'zod';
import { parseRecord } from '../../store/records.js';
import { type LayerRecord, deviceSchema, mountSchema, sourceSchema } from './layers/records.js';
import { type AttachmentRecord, RECORD_VERSION, recordSchema } from './record.js';

/** Format 1 had no layers, and these fields in their place. */
const anyFormat = z.lazy(() =>
  z.discriminatedUnion('version', [
    recordSchema.unwrap(),
    recordSchema
      .unwrap()
      .omit({ layers: true })
      .extend({
        version: z.literal(1),
        raw: z.boolean(),
        source: sourceSchema.optional(),
        device: deviceSchema.optional(),
        readOnlyView: z.boolean().optional(),
        mount: mountSchema.optional(),
        fsType: z.string().optional(),
        mountedByBackend: z.string().optional(),
      }),
  ]),
);

type Format1 = Extract<z.infer<typeof anyFormat>, { version: 1 }>;

/** Reads a record of any format. One of format 1 stays as it is on disk until it next changes. */
export function readRecord(value: unknown, what: string): AttachmentRecord {
  const stored = parseRecord(anyFormat, value, what, RECORD_VERSION);
  if (stored.version === RECORD_VERSION) return stored;
  const { key, holder, phase, onePod, pool, recovered, stages, targets, source, device, readOnlyView } = stored;
  const layers: LayerRecord[] = [
    source ? { kind: 'source', state: 'open', source, device } : { kind: 'source', state: 'planned' },
    ...(readOnlyView ? [{ kind: 'read-only-view', state: 'planned' } as const] : []),
    topLayerOf(stored),
  ];
  // Its class may say never to trim it, and that is not known until its next mount.
  return { version: RECORD_VERSION, key, holder, phase, layers, trimMs: 0, onePod, pool, recovered, stages, targets };
}

function topLayerOf({ raw, source, mount, fsType, mountedByBackend: path }: Format1): LayerRecord {
  if (raw) return source ? { kind: 'raw', state: 'open', mount } : { kind: 'raw', state: 'planned' };
  if (!mount) return { kind: 'filesystem', state: 'planned' };
  return path === undefined
    ? { kind: 'filesystem', state: 'open', mount, fsType }
    : { kind: 'backend-mount', state: 'open', mount, path };
}
