import type { Call } from '../contracts/call.js';
import type { NodeIdentity } from '../contracts/node-inventory.js';
import type { Entry, Store } from '../contracts/store.js';
import type { NodeInfo, Nodes } from '../engine/api.js';
import type { Core } from '../engine/core.js';
import type { Logger } from '../log.js';
import { parseRecord, unlessUnreadable } from '../store/records.js';
import { NODE_FORMAT } from './formats.js';
import { describeNode } from './presence.js';

/** `engine.nodes`, which spares others from knowing how the store is laid out. */
export function nodesOf(core: Core): Nodes {
  const { log, operations, store } = core;
  return {
    list: (caller) =>
      operations.run({ name: 'listNodes', subject: 'all nodes' }, caller, (call) => listNodes(core, call)),
    get: (node, caller) =>
      operations.run({ name: 'getNode', subject: node }, caller, (call) => getNode(core, node, call)),
    watch: (listener, signal) =>
      store.watch({ collection: 'nodes' }, (node, entry) => listener(node, entry && infoOf(entry, log)), signal),
    heartbeat: async (node, signal) => (await store.get('heartbeats', node, signal))?.revision,
    watchHeartbeats: (listener, signal) =>
      store.watch({ collection: 'heartbeats' }, (node, entry) => listener(node, entry?.revision), signal),
  };
}

/** Each node's identity by its name, or `only` one's. With the embedded store, the cluster is this node. */
export async function nodeIdentities(
  core: Core,
  call: Call,
  only?: string,
): Promise<Map<string, NodeIdentity | undefined>> {
  const { backend, inventory, machine, store } = core;
  if (!store.shared || backend.scope === 'node') return new Map([[machine.node, await inventory.identity(call)]]);
  const nodes = only === undefined ? await listNodes(core, call) : [(await getNode(core, only, call)) ?? []].flat();
  return new Map(nodes.map(({ name, identity }) => [name, identity]));
}

async function getNode(core: Core, node: string, call: Call): Promise<NodeInfo | undefined> {
  const { machine, store } = core;
  if (!store.shared) return node === machine.node ? describeNode(core, call) : undefined;
  const entry = await call.step('reading the nodes', () => store.get('nodes', node, call.signal));
  return entry && infoOf(entry, call.log);
}

async function listNodes(core: Core, call: Call): Promise<NodeInfo[]> {
  const { store } = core;
  if (!store.shared) return [await describeNode(core, call)];
  return call.step('reading the nodes', () => readNodes(store, call.log, call.signal));
}

/** The nodes in a shared store, sorted by name, for a program that runs no engine. */
export async function readNodes(store: Store, log: Logger, signal: AbortSignal): Promise<NodeInfo[]> {
  const entries = await store.list({ collection: 'nodes' }, signal);
  return entries.flatMap((entry) => infoOf(entry, log) ?? []).sort((a, b) => (a.name < b.name ? -1 : 1));
}

function infoOf({ key, value }: Entry, log: Logger): NodeInfo | undefined {
  const record = unlessUnreadable(log, () => parseRecord(NODE_FORMAT.schema, value, `The record of node ${key}`));
  if (!record) return undefined;
  const { name, topology, addresses, identity, pools, disks, stale, probe } = record;
  return { name, topology, addresses, identity, pools, disks, stale, ...(probe && { probe }) };
}
