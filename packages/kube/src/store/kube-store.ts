import { AlreadyExists, InvalidArgument, type Logger, NotFound } from '@hawser/sdk';
import type { Entry, RecordTable, Store, Write } from '@hawser/sdk/store';
import type { V1OwnerReference } from '@kubernetes/client-node';
import { type ConnectOptions, type KubeClient, connectKube } from '../client.js';
import { lead } from '../election.js';
import { Conflict } from '../errors.js';
import { Reflector, callListener } from '../reflector.js';
import type { Stored } from '../resource.js';
import { NodeOwners } from './node-owners.js';
import {
  type CollectionName,
  RESOURCES,
  RecordMapper,
  type RecordObject,
  type RecordQuery,
  recordKeyOf,
  preconditionsOf,
  revisionOf,
} from './record-mapper.js';
import { RecordSink } from './record-sink.js';

/** Which records to open. */
export interface KubeStoreOptions extends ConnectOptions {
  /** The back end's name. Each back end has its own records. */
  readonly backend: string;
  /**
   * Where the Leases for heartbeats and leaders are: by default, the namespace of the pod or of the kubeconfig's context.
   * All of a back end's processes need the same one. Holds are cluster-wide, whatever it is.
   */
  readonly namespace?: string;
  readonly log: Logger;
  /** How long a silent leader is waited for: 15 by default. */
  readonly leaseSeconds?: number;
  /** How long one watch request lasts: 30 by default. A dead connection is noticed a quarter of this later. */
  readonly watchSeconds?: number;
}

/** Opens the store on Hawser's custom resources and on Leases. The API server need not be up yet. */
export async function openKubeStore(options: KubeStoreOptions): Promise<Store> {
  const client = await connectKube(options);
  const namespace = options.namespace ?? client.namespace;
  if (!/^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/.test(namespace)) {
    throw new InvalidArgument(`"${namespace}" cannot be a namespace. Use lower-case letters, digits and hyphens.`);
  }
  return new KubeStore(client, new RecordMapper(options.backend, namespace), options);
}

class KubeStore implements Store {
  readonly shared = true;
  readonly placements = this.table('placements');
  readonly labels = this.table('labels');
  private readonly owners: NodeOwners;

  constructor(
    private readonly client: KubeClient,
    private readonly mapper: RecordMapper,
    private readonly options: KubeStoreOptions,
  ) {
    this.owners = new NodeOwners(client);
  }

  async get(collection: CollectionName, key: string, signal: AbortSignal): Promise<Entry | undefined> {
    const object = await this.client.get(RESOURCES[collection], this.mapper.nameOf(collection, key), signal);
    return object && this.mapper.entryOf(collection, object, key);
  }

  async put(collection: CollectionName, write: Write, signal: AbortSignal): Promise<string | undefined> {
    const isNew = write.expected === undefined;
    const object = this.mapper.objectOf(collection, write);
    object.metadata.ownerReferences = await this.ownersOf(collection, write, signal);
    try {
      return revisionOf(await this.client[isNew ? 'create' : 'replace'](RESOURCES[collection], object, signal));
    } catch (error) {
      // A create fails with NotFound only if the namespace is missing.
      const lost = isNew ? error instanceof AlreadyExists : error instanceof Conflict || error instanceof NotFound;
      if (lost) return undefined;
      throw error;
    }
  }

  async delete(collection: CollectionName, key: string, expected: string, signal: AbortSignal): Promise<boolean> {
    const name = { ...this.mapper.nameOf(collection, key), ...preconditionsOf(expected) };
    try {
      return await this.client.delete(RESOURCES[collection], name, signal);
    } catch (error) {
      if (error instanceof Conflict) return false;
      throw error;
    }
  }

  async list(query: RecordQuery, signal: AbortSignal): Promise<Entry[]> {
    const entries: Entry[] = [];
    // An object is several times the size of its record, so no more than a page of them is kept.
    for await (const { items } of this.client.pages(RESOURCES[query.collection], this.mapper.selectorOf(query), signal))
      entries.push(...items.flatMap((object) => this.entryOf(query, object) ?? []));
    return entries;
  }

  watch(
    query: RecordQuery,
    listener: (key: string, entry: Entry | undefined) => void,
    signal: AbortSignal,
  ): Promise<void> {
    const { log, watchSeconds: renewSeconds } = this.options;
    const resource = RESOURCES[query.collection];
    const tell = (key: string, entry?: Entry): void => callListener(log, resource, key, () => listener(key, entry));
    const sink = new RecordSink((object, before) => {
      if (object && !before) this.checkNamespace(object);
      const entry = object && this.entryOf(query, object);
      if (before?.key !== undefined && before.key !== entry?.key) tell(before.key);
      if (entry) tell(entry.key, entry);
      return entry?.key;
    });
    const options = { ...this.mapper.selectorOf(query), log, renewSeconds };
    return new Reflector(this.client, resource, options, sink).start(signal);
  }

  lead(
    name: string,
    candidate: string,
    work: (signal: AbortSignal) => Promise<void>,
    signal: AbortSignal,
  ): Promise<void> {
    const { log, leaseSeconds } = this.options;
    return lead(this.client, { ...this.mapper.leaseOf(name), candidate, log, leaseSeconds }, work, signal);
  }

  close(): Promise<void> {
    this.client.close();
    return Promise.resolve();
  }

  private entryOf({ collection, key }: RecordQuery, object: Stored<RecordObject>): Entry | undefined {
    if (key === undefined && this.mapper.isMisnamed(collection, object)) return undefined;
    return this.mapper.entryOf(collection, object, key);
  }

  private table(collection: CollectionName): RecordTable {
    return {
      get: (key, signal) => this.get(collection, key, signal),
      put: (write, signal) => this.put(collection, write, signal),
      delete: (key, expected, signal) => this.delete(collection, key, expected, signal),
      list: (tag, signal) => this.list({ collection, tag }, signal),
    };
  }

  private checkNamespace(object: Stored<RecordObject>): void {
    const namespace = this.mapper.foreignNamespaceOf(object);
    if (namespace === undefined) return;
    this.options.log.warn(
      "A node's Leases are in another namespace, so it will seem silent. Give every process the same --namespace.",
      { node: recordKeyOf(object), namespace },
    );
  }

  private async ownersOf(collection: CollectionName, write: Write, signal: AbortSignal): Promise<V1OwnerReference[]> {
    const { key: node, expected } = write;
    if (collection !== 'nodes' && collection !== 'heartbeats') return [];
    if (expected === undefined) return this.owners.ofNew(node, signal);
    // Heartbeats are too frequent to look the Node up each time. One with an outdated owner is garbage-collected and
    // created again.
    const known = collection === 'heartbeats' ? this.owners.last(node) : undefined;
    return known ?? this.owners.ofExisting(node, RESOURCES[collection], this.mapper.nameOf(collection, node), signal);
  }
}
