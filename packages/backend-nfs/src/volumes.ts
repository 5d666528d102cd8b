import { join } from 'node:path';
import {
  type Access,
  AlreadyExists,
  type Call,
  type Labels,
  NotFound,
  type Plan,
  type Ref,
  type Source,
  Unavailable,
  type Volume,
  type VolumeManager,
  type VolumeSpec,
  inject,
  toHawserError,
} from '@hawser/sdk';
import { cleanUp } from '@hawser/sdk/util';
import { Attachments } from './attachments.js';
import { FolderClaim, MARKS } from './folder-claim.js';
import { KnownShares } from './known-shares.js';
import type { MountedShare } from './mounted-share.js';
import { RECORDS } from './paths.js';
import { type VolumeRecord, labelLinks, readRecords, recordLinks, toVolume } from './records.js';
import { formatRef, keyOf, parseRef, requireRoomInRef, sourceOf } from './refs.js';
import { type Parameters, folderOf } from './settings.js';
import { Shares } from './shares.js';
import { modeIn } from './statics.js';

const PLAN = { kind: 'filesystem', shared: true } as const;

export class NfsVolumes implements VolumeManager<Parameters> {
  constructor(
    @inject(Shares) private readonly shares: Shares,
    @inject(KnownShares) private readonly known: KnownShares,
    @inject(Attachments) private readonly attachments: Attachments,
  ) {}

  plan(parameters: Parameters): Plan {
    requireRoomInRef(parameters);
    return PLAN;
  }

  async create(spec: VolumeSpec<Parameters>, call: Call): Promise<Volume> {
    const { name, size, parameters } = spec;
    const [key, folder] = [keyOf(name), folderOf(spec)];
    const ref = formatRef({ ...parameters, key });
    const wanted = {
      version: 1,
      ref,
      folder,
      size,
      mode: parameters.mountPermissions,
      labels: spec.labels(ref),
    } as const;
    const record = await this.shares.use(parameters, call, async (share) => {
      // Also if this attempt fails, since a listing is how its caller learns whether an earlier one made the volume.
      await this.known.remember(ref);
      const { live, deleted } = await find(share, key);
      if (deleted) {
        throw new Unavailable(
          `Volume ${name} is being deleted. If that was cut short, delete hv1:nfs::${deleted.ref} again.`,
        );
      }
      return live ?? (await make(share, key, wanted, Boolean(parameters.subDir), call));
    });
    return toVolume(record);
  }

  async get(ref: Ref, call: Call): Promise<Volume | undefined> {
    const address = parseRef(ref);
    if (!address) return undefined;
    if ('folder' in address) {
      const id = sourceOf({ ...address, share: join(address.share, address.folder) });
      const exists = await this.shares.use(address, call, (share) => share.has(address.folder));
      return exists ? { ...PLAN, ref, id, size: 0, labels: {} } : undefined;
    }
    const record = await this.shares.use(address, call, (share) => recordOf(share, address.key, ref));
    // A full data folder must not keep a volume from being found.
    await cleanUp(call, () => (record ? this.known.remember(ref) : this.known.forget(ref)));
    return record && toVolume(record);
  }

  async *list(call: Call): AsyncIterable<Volume> {
    for (const where of await this.known.all()) {
      const records = await this.shares.use(where, call, (share) => readRecords(share, ['volumes'], call.log));
      for (const [path, record] of records) {
        // A server may have several names, and a volume has the one that it was made under.
        if (record.ref === formatRef({ ...where, key: path.slice('volumes/'.length) })) yield toVolume(record);
      }
    }
  }

  async label(ref: Ref, labels: Labels, call: Call): Promise<void> {
    const address = parseRef(ref);
    if (!address || 'folder' in address) throw notFound(ref);
    await this.shares.use(address, call, async (share) => {
      if (!(await recordOf(share, address.key, ref))) throw notFound(ref);
      await share.write(labelLinks(`volumes/${address.key}`, labels));
    });
  }

  async delete(ref: Ref, call: Call): Promise<void> {
    const address = parseRef(ref);
    if (!address || 'folder' in address) return;
    const { key } = address;
    await this.shares.use(address, call, async (share) => {
      const { live, deleted } = await find(share, key);
      const record = deleted ?? live;
      if (record && record.ref !== ref) return;
      if (record && !deleted) await share.rename(`volumes/${key}`, `deleted/${key}`);
      if (record) await new FolderClaim(share, key, record.folder).release(call);
      await share.erase(`deleted/${key}`);
    });
    await this.known.forget(ref);
  }

  async attach(ref: Ref, access: Access, call: Call): Promise<Source> {
    const address = parseRef(ref);
    if (!address) throw notFound(ref);
    const { readOnly, mountOptions = [] } = access;
    const mode = readOnly ? undefined : modeIn(access.attributes);
    const bindAt =
      (target: string) =>
      async (share: MountedShare): Promise<void> => {
        const folder = 'folder' in address ? address.folder : (await recordOf(share, address.key, ref))?.folder;
        if (folder === undefined) throw notFound(ref);
        if (mode !== undefined) await share.setMode(folder, mode);
        await share.bind(folder, target);
      };
    const options = [...mountOptions, ...(readOnly ? ['ro'] : [])];
    const path = await this.attachments.open(ref, call, (target) =>
      this.shares.use(address, call, bindAt(target), options),
    );
    return { kind: 'directory', path, applied: mountOptions };
  }

  detach(ref: Ref, call: Call): Promise<void> {
    return this.attachments.close(ref, call);
  }
}

/** Reads in the order in which a record moves, so that it cannot slip past. */
async function find(share: MountedShare, key: string): Promise<{ live?: VolumeRecord; deleted?: VolumeRecord }> {
  const records = await readRecords(share, [`volumes/${key}`, `deleted/${key}`]);
  return { live: records.get(`volumes/${key}`), deleted: records.get(`deleted/${key}`) };
}

async function recordOf(share: MountedShare, key: string, ref: Ref): Promise<VolumeRecord | undefined> {
  const record = (await readRecords(share, [`volumes/${key}`])).get(`volumes/${key}`);
  if (record || (await share.has(RECORDS))) return record?.ref === ref ? record : undefined;
  throw new Unavailable(
    `${share.name} has no folder ${RECORDS}, so the server may be exporting an empty mount point. Mount its disk. If ` +
      'the volumes are gone for good, make that folder.',
  );
}

/** The volume shows only in the last step, with its folder and all of its labels. */
async function make(
  share: MountedShare,
  key: string,
  record: VolumeRecord,
  mayAdopt: boolean,
  call: Call,
): Promise<VolumeRecord> {
  const { folder, mode } = record;
  const draft = `drafts/${key}`;
  const claim = new FolderClaim(share, key, folder);
  await share.prepare([draft, 'volumes', 'deleted', MARKS]);
  try {
    if (!(await claim.take(draft, call)) && !mayAdopt) {
      throw new AlreadyExists(
        `The folder ${folder} exists on ${share.name}, and Hawser did not make it. Choose another name, or give it as "subDir".`,
      );
    }
  } catch (error) {
    // A request that is given up must not keep other volumes' folders from being deleted.
    if (['AlreadyExists', 'Refused'].includes(toHawserError(error).code)) {
      await claim.drop();
      await share.erase(draft);
    }
    throw error;
  }
  if (mode !== undefined) await share.setMode(folder, mode);
  await share.write(recordLinks(draft, record));
  await share.rename(draft, `volumes/${key}`);
  return record;
}

function notFound(ref: Ref): NotFound {
  return new NotFound(`Volume ${ref} does not exist.`);
}
