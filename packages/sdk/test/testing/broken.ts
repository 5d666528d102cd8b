import { randomUUID } from 'node:crypto';
import { mkdirSync, symlinkSync } from 'node:fs';
import { Connectors, InUse, NoSpace, NotFound } from '@hawser/sdk';
import { replace } from '@hawser/sdk/engine';
import { type Variant, ZONE } from './filer.js';

/** A back end with one fault, the check that catches it, and what that check then says. */
export interface Broken extends Variant {
  readonly id: string;
  readonly fault: string;
  readonly says: RegExp;
  /** The checks that cannot help meeting the same fault. */
  readonly also?: readonly string[];
}

const broken = (id, fault, says, methods, more = {}): Broken => ({ id, fault, says, methods, ...more });

/** The checks that need root or devices. The lab's `kit` suite and `long/kit-devices` have their broken back ends. */
export const ON_DEVICES = [
  ...['attach/read-only', 'attach/busy', 'mount/restart', 'mount/read-only', 'fence/filesystem', 'safety/old-data'],
  ...['trait/zeros', 'new-pool/used-disk', 'interrupt/mount', 'interrupt/unmount'],
  ...['data', 'wrong-key', 'expand', 'snapshot', 'clone', 'rekey', 'refused'].map((name) => `encrypt/${name}`),
  ...['limit/kept', 'limit/applied', 'freeze/closed-file', 'group/instant', 'trim/free'],
];

/** Connects to nothing. */
export const connectors = (methods = {}) =>
  replace(Connectors, {
    initiator: async () => ({ iqn: 'iqn.2024-01.com.example:node' }),
    connect: async () => '/dev/null',
    checkSetup: async () => [],
    ...Object.fromEntries(['find', 'disconnect', 'rescan', 'check'].map((name) => [name, async () => undefined])),
    ...methods,
  });

export const onIscsi = (serialOf) => ({
  plan: () => ({ kind: 'block', shared: true }),
  view(...args) {
    const item = super.view(...args);
    return item && { ...item, kind: 'block' };
  },
  attach: async (ref) => ({
    kind: 'iscsi',
    portal: 'localhost',
    iqn: 'iqn.2024-01.com.example:kit',
    lun: 1,
    serial: serialOf(ref),
  }),
  async check() {},
});

const sound = (self, method) => Object.getPrototypeOf(Object.getPrototypeOf(self))[method].bind(self);

function swallowing(method) {
  return {
    [method](...args) {
      return sound(this, method)(...args).catch(() => undefined);
    },
  };
}

function firstPageOf(method) {
  return {
    async *[method](call) {
      let count = 0;
      for await (const item of sound(this, method)(call)) if (count++ < 5) yield item;
    },
  };
}

/** Takes a lock in the storage system that only the same call gives back. */
function locking(method) {
  return {
    async [method](...args) {
      const { notes } = this.filer;
      const [call, key] = [args.find((arg) => arg.step), args.find((arg) => arg.labels)?.name ?? args[0]];
      await this.ask(call, 'locking', () => {
        if (notes.has(key)) throw new Error('It is locked.');
        notes.set(key, true);
      });
      return sound(this, method)(...args).finally(() => this.ask(call, 'unlocking', () => notes.delete(key)));
    },
  };
}

function linkingWhileAttached(method) {
  return {
    async [method](origin, spec, call) {
      const copy = await sound(this, method)(origin, spec, call);
      if (this.filer.of(this.filer.clients, origin).length === 0) return copy;
      this.filer.wipe(copy.ref);
      symlinkSync(this.filer.path(origin, 'data'), this.filer.path(copy.ref, 'data'));
      return copy;
    },
  };
}

function keepingTheSize(method) {
  return {
    [method](origin, spec, call) {
      return sound(this, method)(origin, { ...spec, size: this.filer.items.get(origin).size }, call);
    },
  };
}

/** Loses the last of a family once the others are deleted in this order. A family is an origin and its first copies. */
function losingAfter(order, copying) {
  function deleted(ref) {
    for (const family of this.filer.notes.values()) {
      const role = order.find((name) => family[name] === ref && !family.gone.includes(name));
      if (role) family.gone.push(role);
      if (role && family.gone.join() === order.slice(0, -1).join()) this.filer.wipe(family[order.at(-1)]);
    }
  }
  return {
    async [copying](origin, spec, call) {
      const copy = await sound(this, copying)(origin, spec, call);
      const { notes, items } = this.filer;
      const family = { volume: items.get(origin).volume, snapshot: origin, restore: copy.ref, origin, clone: copy.ref };
      if (!notes.has(origin))
        notes.set(origin, { ...family, gone: family.volume && !items.has(family.volume) ? ['volume'] : [] });
      return copy;
    },
    async delete(ref, call) {
      await super.delete(ref, call);
      deleted.call(this, ref);
    },
    async deleteSnapshot(ref, call) {
      await super.deleteSnapshot(ref, call);
      deleted.call(this, ref);
    },
  };
}

const ORDERS = [
  ...['volume-snapshot-restore', 'volume-restore-snapshot', 'snapshot-volume-restore', 'snapshot-restore-volume'],
  ...['restore-volume-snapshot', 'restore-snapshot-volume', 'origin-clone', 'clone-origin'],
];

/** Each of their rounds deletes a copy of one origin. */
const SHARED_ORIGIN = { 'restore-snapshot-volume': ['interrupt/snapshot'], 'clone-origin': ['interrupt/clone'] };

const LOCKED = {
  create: 'create',
  delete: 'delete',
  expand: 'expand',
  snapshot: 'createSnapshot',
  'delete-snapshot': 'deleteSnapshot',
  restore: 'restore',
  clone: 'clone',
};

// prettier-ignore
export const BROKEN: readonly Broken[] = [
  broken('volume/create', 'lists sizes in KiB', /What list\(\) yields/, {
    async *list(call) { for await (const volume of super.list(call)) yield { ...volume, size: volume.size / 1024 }; },
  }),
  broken('volume/repeat', 'grows a volume that exists', /second create/, {
    async create(spec, call) { const made = await super.create(spec, call); return { ...made, size: await super.expand(made.ref, spec.size, call) }; },
  }),
  broken('volume/labels', 'cuts a label short', /The labels: expected/, {
    label(ref, labels, call) { return super.label(ref, Object.fromEntries(Object.entries(labels).map(([key, value]) => [key, value.slice(0, 255)])), call); },
  }),
  broken('volume/delete', 'deletes by prefix', /does not find the volume/, {
    async delete(ref, call) { await super.delete(ref, call); this.filer.remove(`${ref}0`); },
  }),
  broken('volume/made-up', 'reads only the start of a ref', /returns for ".*\/data"/, {
    get(ref, call) { return super.get(ref.replace(/\/data$/, ''), call); },
  }),
  broken('volume/concurrent', 'has one draft for all volumes', /draft exists/, {
    async create(spec, call) {
      if (this.hasDraft) throw new Error('The draft exists.');
      this.hasDraft = true;
      return super.create(spec, call).finally(() => (this.hasDraft = false));
    },
  }),
  broken('volume/data', 'clears a volume that exists', /first volume does not hold/, {
    async create(spec, call) { const made = await super.create(spec, call); this.filer.wipe(made.ref); return made; },
  }),
  broken('volume/empty', 'hands out old data', /not empty/, {
    delete(ref, call) { this.filer.notes.set(ref, this.filer.read(ref)); return super.delete(ref, call); },
    async create(spec, call) { const made = await super.create(spec, call); this.filer.write(made.ref, this.filer.notes.get(made.ref)); return made; },
  }),
  broken('attach/repeat', 'attaches anew each time', /second source/, {
    async attach(ref, access) {
      const isAgain = this.filer.clients.has(this.client(ref)) && !access.recovering;
      return { ...(await super.attach(ref, access)), ...(isAgain && { path: this.filer.path(ref) }) };
    },
  }),
  broken('grant/repeat', 'grants anew each time', /second grant/, {
    async grant(...args) { return { ...(await super.grant(...args)), lun: randomUUID() }; },
  }, { grants: true }),
  broken('access/by-name', 'withdraws only by identity', /could still attach/, {
    async withdraw(ref, node, call, identity) { if (identity) await super.withdraw(ref, node, call); },
  }, { grants: true }),
  broken('access/others', "withdraws every node's grant", /could no longer attach/, {
    async withdraw(ref) { for (const grant of this.filer.of(this.filer.grants, ref)) this.filer.grants.delete(grant); },
  }, { grants: true }),
  broken('access/fenced', "rewrites a volume's access from its grants", /succeeded after those grants/, {
    grant(ref, node, call) { for (const client of this.filer.of(this.filer.bans.keys(), ref)) this.filer.bans.delete(client); return super.grant(ref, node, call); },
  }, { grants: true }),

  broken('snapshot/create', 'takes seconds for milliseconds', /not about now/, {
    async createSnapshot(...args) { return { ...(await super.createSnapshot(...args)), createdAt: new Date(Date.now() / 1000) }; },
  }),
  broken('snapshot/repeat', "looks only among one volume's snapshots", /next createSnapshot/, {
    createSnapshot(volume, spec, call) {
      const isTaken = (this.filer.named(spec.name)?.volume ?? volume) !== volume;
      return super.createSnapshot(volume, { ...spec, name: isTaken ? `${spec.name}-2` : spec.name }, call);
    },
  }),
  broken('snapshot/restore', "passes a snapshot's labels on", /hidden: 'snapshot'/, {
    restore(ref, spec, call) { return super.restore(ref, { ...spec, labels: (id) => ({ ...this.filer.items.get(ref).labels, ...spec.labels(id) }) }, call); },
  }),
  broken('clone/create', "passes a volume's labels on", /private: 'volume'/, {
    clone(ref, spec, call) { return super.clone(ref, { ...spec, labels: (id) => ({ ...this.filer.items.get(ref).labels, ...spec.labels(id) }) }, call); },
  }),
  broken('snapshot/data', 'links a snapshot to a volume in use', /after a write to its origin/, linkingWhileAttached('createSnapshot')),
  broken('clone/data', 'links a clone to a volume in use', /after a write to its origin/, linkingWhileAttached('clone')),
  broken('snapshot/larger', 'restores at the old size', /32Mi/, keepingTheSize('restore'), { also: ['interrupt/restore'] }),
  broken('clone/larger', 'clones at the old size', /32Mi/, keepingTheSize('clone'), { also: ['interrupt/clone'] }),
  ...ORDERS.map((order) =>
    broken(`order/${order}`, 'loses data in that order', /does not hold the data/, losingAfter(order.split('-'), order.includes('clone') ? 'clone' : 'restore'), { also: SHARED_ORIGIN[order] }),
  ),
  broken('expand/idle', 'shrinks', /to a smaller one/, {
    async expand(ref, size) { return (this.filer.items.get(ref).size = size); },
  }),
  broken('expand/in-use', 'loses the data of a volume in use', /grown volume does not hold/, {
    expand(ref, size, call) { if (this.filer.clients.has(this.client(ref))) this.filer.wipe(ref); return super.expand(ref, size, call); },
  }),
  broken('fence/writer', 'cannot lift a fence that is not there', /no ban.*unfence\(\) succeed when there is nothing/s, {
    async unfence(ref, client, ...rest) { if (!this.filer.bans.has(client)) throw new NotFound('There is no ban.'); await super.unfence(ref, client, ...rest); },
  }),
  broken('pool/report', 'reports more room than size', /bytes free/, {
    async describe() { return { pools: (await super.describe()).pools.map((pool) => ({ ...pool, free: 2 * pool.size })) }; },
  }),
  broken('pool/space', 'keeps a volume that had several copies for good', /more is in use than before/, {
    delete(ref, call) {
      const { filer } = this;
      if ([...filer.items.values()].filter(({ origin }) => origin === ref).length > 1 && filer.read(ref)) {
        mkdirSync(filer.path(`${ref}.kept`));
        filer.write(`${ref}.kept`, filer.read(ref));
      }
      return super.delete(ref, call);
    },
  }),

  broken('ref/long-name', 'cuts names short', /Both names made/, {
    create(spec, call) { return super.create({ ...spec, name: spec.name.slice(0, 32) }, call); },
  }),
  broken('ref/reused', 'gives an id out again at once', /names the later volume/, {
    newRef() { let id = 1; while (this.filer.items.has(String(id))) id += 1; return String(id); },
  }, { traits: { assignedIds: true } }),
  broken('ref/snapshot', 'deletes by the start of a ref', /deleted the snapshot/, {
    deleteSnapshot(ref, call) { return super.deleteSnapshot(ref.split('/')[0], call); },
  }),
  broken('report/labels', 'has ten tags', /The labels: expected/, {
    create(spec, call) { return super.create({ ...spec, labels: (id) => Object.fromEntries(Object.entries(spec.labels(id)).slice(0, 10)) }, call); },
  }),
  broken('report/shared', 'forgets that a volume is shared', /Whether it is shared/, {
    view(...args) { const item = super.view(...args); return item && { ...item, shared: undefined }; },
  }),
  broken('report/empty', 'takes a copy for empty', /A restore is reported as empty/, {
    view(...args) { const item = super.view(...args); return item && { ...item, empty: item.empty || item.origin !== undefined }; },
  }),
  broken('report/snapshot-size', "reports its volume's size", /The snapshot's size/, {
    view(...args) { const item = super.view(...args); return item && { ...item, size: this.filer.items.get(item.volume)?.size ?? item.size }; },
  }),
  broken('report/attachment', 'checks from memory', /after a restart/, {
    attach(...args) { this.hasAttached = true; return super.attach(...args); },
    async check() { return this.hasAttached ? undefined : { state: 'dead', problem: 'It is unknown.' }; },
  }),
  broken('report/pools', 'makes up the ids of its pools', /The id of pool main/, {
    async describe() { return { pools: (await super.describe()).pools.map((pool) => ({ ...pool, id: this.instance })) }; },
  }),
  broken('report/topology', 'has one zone for all', /was asked for in/, {
    create(spec, call) { return super.create({ ...spec, topology: [{ [ZONE]: 'b' }] }, call); },
  }),
  broken('report/capacity', 'has room everywhere', /which does not exist/, {
    available(parameters, call) { return super.available(parameters, call); },
  }),
  broken('safety/in-use', 'clears a volume before it is refused', /After the refusal/, {
    delete(ref, call) { if (this.filer.clients.has(this.client(ref))) this.filer.wipe(ref); return super.delete(ref, call); },
  }),
  broken('safety/late-unfence', 'names a fence by its client', /succeeded after an earlier attachment's/, {
    async unfence(_ref, client) { this.filer.bans.delete(client); },
  }),
  broken('safety/secrets', 'puts a password into the attributes', /"password" is in the volume/, {
    async create(spec, call) { return { ...(await super.create(spec, call)), attributes: call.secrets }; },
  }),
  broken('restart/recovering', 'recovers by attaching anew', /The source/, {
    async attach(ref, access) { return { ...(await super.attach(ref, access)), ...(access.recovering && { path: this.filer.path(ref) }) }; },
  }),
  broken('restart/client', 'names a client after its process', /The client/, {
    async identify(ref) { return `${this.client(ref)}#${this.instance}`; },
    fence(ref, client, ...rest) { return super.fence(ref, client.split('#')[0], ...rest); },
    unfence(ref, client, ...rest) { return super.unfence(ref, client.split('#')[0], ...rest); },
  }),
  broken('restart/fence', 'starts with a clean slate', /succeeded after a fence and a restart/, {
    async start() { this.filer.bans.clear(); },
  }),
  broken('restart/location', "makes up the machine's id", /The location/, {
    async locateNode() { return { ...(await super.locateNode()), id: this.instance }; },
  }),

  broken('outage/get', 'turns every error into undefined', /each step failed, get\(\) said/, swallowing('get')),
  broken('outage/list', 'turns every error into an empty list', /list\(\) ended without/, {
    async *list(call) { try { yield* super.list(call); } catch { yield* []; } },
  }),
  broken('outage/snapshot', 'turns every error into undefined', /getSnapshot\(\) said/, swallowing('getSnapshot')),
  broken('outage/delete', 'takes every error for a volume that is gone', /resolved and left the volume/, swallowing('delete')),
  broken('outage/fence', 'ignores an error', /succeeded after fence\(\) had resolved while/, swallowing('fence')),
  broken('outage/verify', 'ignores an error', /verify\(\) resolved/, swallowing('verify')),
  broken('outage/deadline', 'passes no signal', /went on waiting/, {
    async get(ref, call) { await fetch('data:,'); return super.get(ref, call); },
  }, { options: { timeoutMs: 3000 } }),

  broken('nodes/view', 'has a cache on its nodes', /once the first has labelled it/, {
    async get(ref, call) { return this.machine.role === 'node' ? ((this.cache ??= {})[ref] ??= await super.get(ref, call)) : super.get(ref, call); },
  }),
  broken('nodes/labels', 'writes all labels back', /The labels: expected/, {
    async label(ref, added, call) {
      const { labels } = await this.get(ref, call);
      await this.ask(call, 'labelling', () => (this.filer.items.get(ref).labels = { ...labels, ...added }));
    },
  }),
  broken('nodes/handover', "keeps a node's cache", /Back on the first node/, {
    detach(ref) { (this.cache ??= {})[ref] = this.filer.read(ref); return super.detach(ref); },
    delete(ref, call) { delete this.cache?.[ref]; return super.delete(ref, call); },
    attach(ref, access) { this.filer.write(ref, this.cache?.[ref]); return super.attach(ref, access); },
  }),
  broken('nodes/shared', 'locks a shared volume', /It is locked/, {
    async attach(ref, access) { const source = await super.attach(ref, access); if (this.others(ref).length > 0) throw new InUse('It is locked.'); return source; },
  }),
  broken('nodes/stranger', 'does not await knows()', /attached it beside/, {
    attach(ref, access) { return super.attach(ref, { ...access, knows: async (client) => Boolean(access.knows(client)) }); },
  }),
  broken('nodes/fence', 'fences only on its own node', /after another node had fenced it/, {
    async fence(ref, client, ...rest) { if (client === this.client(ref)) await super.fence(ref, client, ...rest); },
  }),
  broken('nodes/failover', 'fences the whole volume', /second node cannot write/, {
    async fence(ref, client, ...rest) { await super.fence(ref, client, ...rest); this.filer.bans.set(client, (fd) => this.filer.isIn(ref, fd)); },
  }),

  broken('trait/size-step', 'has a larger step than it says', /one step larger/, {
    create(spec, call) { return super.create({ ...spec, size: Math.ceil(spec.size / 2 ** 22) * 2 ** 22 }, call); },
  }, { traits: { sizeStep: 2 ** 21 } }),
  broken('trait/volumes-per-node', 'attaches fewer than it says', /number 4 was not attached/, {
    async attach(ref, access) { if (this.filer.clients.size === 3) throw new NoSpace('No slot is free.'); return super.attach(ref, access); },
  }, { traits: { volumesPerNode: 16 } }),
  broken('trait/snapshots', "hides others' snapshots", /no labels is not listed/, {
    async *listSnapshots(call) { for await (const item of super.listSnapshots(call)) if (Object.keys(item.labels).length > 0) yield item; },
  }, { traits: { snapshotsGoWithVolume: true } }),
  broken('trait/connectors', "gives the array's serial", /both have the identity/, onIscsi(() => 'array'), {
    traits: { connectors: ['iscsi'] }, options: { replacements: [connectors()] },
  }),
  broken('trait/credentials', 'asks its server in attach()', /no credentials: .*wants a token/, {
    async attach(ref, access, call) { await this.get(ref, call); return super.attach(ref, access); },
  }, { traits: { credentials: 'controller' } }),

  broken('static/resolve', 'takes any ref for the id', /Its id/, {
    async get(ref, call) { const volume = await super.get(ref, call); return volume && { ...volume, id: ref }; },
  }),
  broken('static/unknown', 'falls back to its first volume', /made-up name/, {
    async resolve(name, attributes) { return (await super.resolve(name, attributes)) ?? [...this.filer.items.keys()][0]; },
  }),
  broken('diagnostics/findings', 'needs its connection', /Without start\(\)/, {
    diagnose() { if (!this.started) throw new Error('It is not connected.'); return super.diagnose(); },
  }),
  broken('diagnostics/setup', 'is ready only while its server is', /no server could be reached/, {
    checkSetup() { return fetch('data:,').then(() => [], () => [{ check: 'Server', status: 'failure', detail: 'It is down.' }]); },
  }),
  ...Object.entries(LOCKED).map(([name, method]) =>
    broken(`interrupt/${name}`, 'cannot get past its own lock', /Killed after the step "locking".*is locked.*take over or clear away/s, locking(method)),
  ),
  broken('modify/in-use', 'modifies only an idle volume', /It is exported/, {
    async modifyParameters(ref, parameters, call) { if (this.filer.clients.has(this.client(ref))) throw new InUse('It is exported.'); await super.modifyParameters(ref, parameters, call); },
  }),
  broken('modify/given', 'resets what is not given', /after a change of copies/, {
    modifyParameters(ref, parameters, call) { return super.modifyParameters(ref, { tier: 'cold', copies: '1', ...parameters }, call); },
  }),
  broken('modify/unsuitable', 'sets one parameter after the other', /after the refusal/, {
    async modifyParameters(ref, { tier, ...rest }, call) { await super.modifyParameters(ref, rest, call); if (tier) await super.modifyParameters(ref, { tier }, call); },
  }),
  broken('freeze/captured', 'says so as soon as it is asked', /began after captured/, {
    createSnapshot(volume, spec, call) { spec.captured?.(); return super.createSnapshot(volume, spec, call); },
  }),
  broken('group/whole', 'drops a label whose name its storage has reserved', /Group snapshot|group/i, {
    createSnapshot(volume, spec, call) { return super.createSnapshot(volume, { ...spec, labels: (ref) => Object.fromEntries(Object.entries(spec.labels(ref)).filter(([key]) => key !== 'group')) }, call); },
  }),
  broken('list/volumes', 'gives only its first page', /1 of 6 new volumes/, firstPageOf('list')),
  broken('list/snapshots', 'gives only its first page', /1 of 6 new snapshots/, firstPageOf('listSnapshots')),
  broken('new-pool/repeat', 'makes a pool anew', /pool's id after the second call/, {
    async createPool({ name }) { this.filer.pools.set(name, randomUUID()); },
  }),
];
