import { Outage } from './process.js';

/** Records with revisions and watches: both Hawser's store and Kubernetes's own objects. */
export class ApiServer {
  readonly down = new Outage();
  private readonly collections = new Map();
  /** By collection. */
  private readonly watchers = new Map();
  private revision = 0;

  /** Faults are injected into the requests that `isEventful(verb, collection)` chooses. */
  constructor(private readonly isEventful = (_verb, collection) => collection === 'holds') {}

  rows(collection) {
    if (!this.collections.has(collection)) this.collections.set(collection, new Map());
    return this.collections.get(collection);
  }

  get(collection, key) {
    return this.rows(collection).get(key);
  }

  values(collection) {
    return [...this.rows(collection).values()].map(({ value }) => value);
  }

  /** `undefined` deletes. */
  write(collection, key, value, tags = []) {
    const before = this.get(collection, key);
    const row = value && { key, value, tags, revision: String(++this.revision) };
    if (row) this.rows(collection).set(key, row);
    else this.rows(collection).delete(key);
    for (const watcher of this.watchers.get(collection) ?? []) {
      if (!matches(watcher.query, row) && !matches(watcher.query, before)) continue;
      watcher.pendingKeys.add(key);
      void Promise.resolve(watcher).then(deliver);
    }
    return row?.revision;
  }

  /** While `listens()` is false the watcher falls behind, and then gets only the latest states. */
  watch(query, listener, listens, signal?) {
    const pendingKeys = new Set(this.select(query).map(({ key }) => key));
    const watcher = { query, listener, listens, pendingKeys, rows: this.rows(query.collection) };
    const watchers = this.watchers.get(query.collection) ?? new Set();
    this.watchers.set(query.collection, watchers.add(watcher));
    signal?.addEventListener('abort', () => watchers.delete(watcher));
    deliver(watcher);
  }

  catchUp() {
    for (const watchers of this.watchers.values()) watchers.forEach(deliver);
  }

  storeFor(process) {
    const isAt = (collection, key, expected) => this.get(collection, key)?.revision === expected;
    const ask = (verb, collection, signal, effect) =>
      process.ask(`${verb} ${collection}`, signal, effect, !this.isEventful(verb, collection));
    return {
      shared: true,
      get: (collection, key, signal) => ask('get', collection, signal, () => this.get(collection, key)),
      list: (query, signal) => ask('list', query.collection, signal, () => this.select(query)),
      put: (collection, { key, value, tags, expected }, signal) =>
        ask('put', collection, signal, () =>
          isAt(collection, key, expected) ? this.write(collection, key, value, tags) : undefined,
        ),
      delete: (collection, key, expected, signal) =>
        ask('delete', collection, signal, () => isAt(collection, key, expected) && !this.write(collection, key)),
      watch: (query, listener, signal) => this.watchFor(process, query, listener, signal),
      // Every candidate leads at once, which is the worst case for a lease.
      lead: (_name, _candidate, work, signal) => work(signal),
      close: async () => undefined,
    };
  }

  orchestratorFor(process, report) {
    const change = (collection, key, fields) =>
      !!this.write(collection, key, { ...this.get(collection, key).value, ...fields });
    const watch = (collection, part) => (listener, signal) =>
      this.watchFor(process, { collection }, (key, row) => listener(key, row?.[part]), signal);
    const read = (collection, part) => (key, signal) =>
      process.ask(`get ${collection}`, signal, () => this.get(collection, key)?.[part], true);
    return {
      watchNodes: watch('Node', 'value'),
      watchLeases: watch('Lease', 'revision'),
      watchPods: async (signal) => {
        const uids = new Set();
        await watch('Pod', 'value')((uid, pod) => uids[pod ? 'add' : 'delete'](uid), signal);
        return (uid) => uids.has(uid);
      },
      node: read('Node', 'value'),
      lease: read('Lease', 'revision'),
      pods: (node, signal) =>
        process.ask('list pods', signal, () => this.values('Pod').filter((pod) => pod.node === node)),
      setTaint: (node, tainted, signal) =>
        process.ask(`taint ${node} ${tainted}`, signal, () => {
          return this.get('Node', node)?.value.tainted === !tainted && change('Node', node, { tainted });
        }),
      deletePod: ({ uid }, how, signal) =>
        process.ask(`delete pod ${uid} ${how}`, signal, () => {
          if (!this.get('Pod', uid)) return false;
          return how === 'at once' ? !this.write('Pod', uid) : change('Pod', uid, { terminating: true });
        }),
      report,
    };
  }

  private async watchFor(process, query, listener, signal) {
    const listens = () => !process.dead && !process.stopped && !process.deaf.on && process.host.reaches('api');
    while (!listens() && !process.dead) await process.world.nextRepair();
    this.watch(query, listener, listens, signal);
  }

  private select(query) {
    return [...this.rows(query.collection).values()].filter((row) => matches(query, row));
  }
}

function deliver({ query, listener, listens, pendingKeys, rows }) {
  if (pendingKeys.size === 0 || !listens()) return;
  for (const key of pendingKeys) {
    pendingKeys.delete(key);
    const row = rows.get(key);
    listener(key, matches(query, row) ? row : undefined);
  }
}

function matches({ key, tag }, row) {
  return row !== undefined && (key ?? row.key) === row.key && (!tag || row.tags.includes(tag));
}
