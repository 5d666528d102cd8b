import { type Labels, type Logger, Refused, type Volume, z } from '@hawser/sdk';
import type { MountedShare } from './mounted-share.js';
import { folder } from './settings.js';

// A volume's records are in the folder `STAGE/KEY`. It is built in `drafts`, and renamed to `volumes` and then `deleted`.

const schema = z.object({
  version: z.literal(1),
  ref: z.string(),
  folder: folder.refine((path) => path !== ''),
  size: z.number(),
  mode: z.string().optional(),
});

export type VolumeRecord = z.infer<typeof schema> & { readonly labels: Labels };

/** Each label is a link of its own, so two nodes that set different ones cannot undo each other. */
export function labelLinks(path: string, labels: Labels): Record<string, string> {
  return Object.fromEntries(Object.entries(labels).map(([name, value]) => [`${path}/label.${name}`, value]));
}

export function recordLinks(path: string, { labels, ...record }: VolumeRecord): Record<string, string> {
  return { [`${path}/record`]: JSON.stringify(record), ...labelLinks(path, labels) };
}

/** The records in these folders, by `STAGE/KEY`. With `log`, one that cannot be read is reported there and left out. */
export async function readRecords(
  share: MountedShare,
  folders: readonly string[],
  log?: Logger,
): Promise<Map<string, VolumeRecord>> {
  const found = new Map<string, { text?: string; labels: Record<string, string> }>();
  for (const [link, value] of await share.read(folders)) {
    const [, path, label] = /^(\w+\/\w+)\/(?:record|label\.(.+))$/.exec(link) ?? [];
    if (path === undefined) continue;
    const entry = found.get(path) ?? { labels: {} };
    found.set(path, entry);
    if (label === undefined) entry.text = value;
    else entry.labels[label] = value;
  }
  const records = new Map<string, VolumeRecord>();
  for (const [path, { text, labels }] of found) {
    try {
      if (text !== undefined) records.set(path, { ...schema.parse(JSON.parse(text)), labels });
    } catch (cause) {
      const message = `The record .hawser/${path} on ${share.name} is damaged, or is a newer Hawser's. Restore it, or upgrade.`;
      if (!log) throw new Refused(message, { cause });
      log.warn(message);
    }
  }
  return records;
}

export function toVolume({ ref, size, labels, mode }: VolumeRecord): Volume {
  const attributes = mode === undefined ? undefined : { mountPermissions: mode };
  return { ref, id: ref, kind: 'filesystem', shared: true, size, labels, attributes };
}
