import { z } from '@hawser/sdk';
import { type Storage, type Volume, missing } from './storage.js';
import { LUN, targetName } from './targets.js';

const PAGE_SIZE = 3;

const name = z.string().regex(/^[\w.-]{1,64}$/);
const initiator = z.string().regex(/^[\w.:-]{1,223}$/);
const gib = z.int().min(1).max(1024);
const id = z.string().min(1);
const newVolume = z.object({ name, gib, zone: z.enum(['a', 'b']), snapshot: id.optional(), volume: id.optional() });

export interface Request {
  /** What the path has in place of each `*`. */
  readonly args: readonly string[];
  readonly query: URLSearchParams;
  readonly body: unknown;
}

export type Routes = Readonly<Record<string, (request: Request) => unknown>>;

/** The REST API. A `GET` is answered at once, and anything else becomes a job. */
export function routesOf(storage: Storage, portal: string): Routes {
  const show = async (volume: Volume) => ({ ...volume, empty: await storage.isEmpty(volume) });
  return {
    'GET /volumes': async ({ query }) => {
      const { items, next } = page('/volumes', storage.volumes, query);
      return { items: await Promise.all(items.map(show)), next };
    },
    'GET /volumes/by-name/*': ({ args: [name = ''] }) => show(named(storage.volumes, name)),
    'GET /volumes/*': ({ args: [id = ''] }) => show(storage.volume(id)),
    'POST /volumes': ({ body }) => storage.createVolume(newVolume.parse(body)),
    'POST /volumes/*/grow': ({ args: [id = ''], body }) =>
      storage.grow(id, z.object({ atLeastGib: gib }).parse(body).atLeastGib),
    'DELETE /volumes/*': ({ args: [id = ''] }) => storage.deleteVolume(id),

    'GET /volumes/*/exports/*': ({ args: [id = '', host] }) => {
      const found = storage.volume(id).exports.find((one) => one.host === host) ?? missing(`export to ${host}`);
      return { ...found, portal, iqn: targetName(id, found.initiator), lun: LUN };
    },
    'PUT /volumes/*/exports/*': ({ args: [id = '', host = ''], body }) =>
      storage.export(id, { host, ...z.object({ initiator, readOnly: z.boolean() }).parse(body) }),
    'DELETE /volumes/*/exports/*': ({ args: [id = '', host = ''] }) => storage.unexport(id, host),
    'PUT /volumes/*/bans/*': ({ args: [id = '', name = ''], body }) =>
      storage.ban(id, { name, ...z.object({ initiator }).parse(body) }),
    'DELETE /volumes/*/bans/*': ({ args: [id = '', name = ''] }) => storage.unban(id, name),

    'GET /snapshots': ({ query }) => page('/snapshots', storage.snapshots, query),
    'GET /snapshots/by-name/*': ({ args: [name = ''] }) => named(storage.snapshots, name),
    'GET /snapshots/*': ({ args: [id = ''] }) => storage.snapshot(id),
    'POST /snapshots': ({ body }) => {
      const request = z.object({ name, volume: id }).parse(body);
      return storage.createSnapshot(request.name, request.volume);
    },
    'DELETE /snapshots/*': ({ args: [id = ''] }) => storage.deleteSnapshot(id),
  };
}

function named<T extends { name: string }>(objects: readonly T[], name: string): T {
  return objects.find((object) => object.name === name) ?? missing(`object named ${name}`);
}

/** In the order of ids, so that a deletion between two pages hides no other object. */
function page<T extends { id: string }>(path: string, objects: readonly T[], query: URLSearchParams) {
  const rest = objects.filter(({ id }) => id > (query.get('after') ?? '')).sort((a, b) => (a.id < b.id ? -1 : 1));
  const items = rest.slice(0, PAGE_SIZE);
  return { items, next: rest.length > PAGE_SIZE ? `${path}?after=${items.at(-1)?.id}` : null };
}
