import type { Member } from '../contracts/service.js';
import type { Entry } from '../contracts/store.js';
import { Unavailable } from '../errors.js';
import { sleep, waitUntil } from '../util/time.js';
import type { Core } from '../engine/core.js';
import { NODE_FORMAT, type NodeRecord } from './formats.js';
import { HEARTBEAT_MS } from './presence.js';

/** Three heartbeats missed, and a moment for the fourth to travel. */
const SILENT_MS = 3 * HEARTBEAT_MS + 1000;

const TICK_MS = 500;
const CATCH_UP_MS = 3000;

/** The nodes and their heartbeats as a controller sees them. Only this process's clock is ever read. */
export class Membership {
  private readonly records = new Map<string, { record: NodeRecord; seenAt: number }>();
  private readonly beats = new Map<string, { revision: string; seenAt: number }>();
  private readonly listeners = new Set<() => void>();
  private watching: Promise<unknown> | undefined;

  constructor(private readonly core: Core) {}

  /** Starts watching the store, unless it already does, and resolves once it knows of every node. */
  async ready(): Promise<void> {
    const { supervisor, store } = this.core;
    if (!store.shared) return;
    this.watching ??= new Promise<void>((resolve) => {
      supervisor.run('watching the nodes', async (signal) => {
        await Promise.all([
          store.watch({ collection: 'nodes' }, (node, entry) => this.onRecord(node, entry), signal),
          store.watch({ collection: 'heartbeats' }, (node, entry) => this.onBeat(node, entry), signal),
        ]);
        resolve();
        await this.watchForSilence(signal);
      });
    });
    await this.watching;
  }

  /** Calls back when a node joins, changes, goes silent, comes back or leaves. Returns a function that ends that. */
  onChange(listener: () => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  members(): Member[] {
    const { machine, store } = this.core;
    if (!store.shared) return [{ node: machine.node, silentMs: 0, silent: false }];
    return [...this.records].map(([node, { seenAt }]) => {
      const silentMs = performance.now() - (this.beats.get(node)?.seenAt ?? seenAt);
      return { node, silentMs, silent: silentMs > SILENT_MS };
    });
  }

  record(node: string): NodeRecord | undefined {
    return this.records.get(node)?.record;
  }

  /** The nodes whose agents are heard from. */
  live(): NodeRecord[] {
    return this.members().flatMap(({ node, silent }) => (silent ? [] : (this.record(node) ?? [])));
  }

  /** A watch that has fallen behind hides a node that has just joined, so this comes before acting on a node's absence. */
  async catchUp(signal: AbortSignal): Promise<void> {
    const stored = await this.core.store.list({ collection: 'nodes' }, signal);
    const nodes = stored.filter(({ value }) => NODE_FORMAT.schema.safeParse(value).success);
    if (await waitUntil(() => nodes.every(({ key }) => this.records.has(key)), CATCH_UP_MS, signal)) return;
    throw new Unavailable("This controller's view of the nodes is behind the store. Try again.");
  }

  /** Returns `false` only after checking with the store. */
  async has(node: string, signal: AbortSignal): Promise<boolean> {
    if (!this.records.has(node)) await this.catchUp(signal);
    return this.records.has(node);
  }

  /** A watch that has fallen behind also looks like silence, so this asks the store itself. */
  async confirmSilent(node: string, signal: AbortSignal): Promise<boolean> {
    const isSilent = (): boolean => this.members().some((member) => member.node === node && member.silent);
    if (!isSilent()) return false;
    this.onBeat(node, await this.core.store.get('heartbeats', node, signal));
    return isSilent();
  }

  private onRecord(node: string, entry: Entry | undefined): void {
    const record = NODE_FORMAT.schema.safeParse(entry?.value).data;
    if (record) this.records.set(node, { record, seenAt: this.records.get(node)?.seenAt ?? performance.now() });
    else this.records.delete(node);
    this.notify();
  }

  private onBeat(node: string, entry: Entry | undefined): void {
    if (!entry && !this.records.has(node)) this.beats.delete(node);
    if (entry && entry.revision !== this.beats.get(node)?.revision) {
      this.beats.set(node, { revision: entry.revision, seenAt: performance.now() });
    }
  }

  private async watchForSilence(signal: AbortSignal): Promise<never> {
    for (let before = ''; ;) {
      await sleep(TICK_MS, signal);
      const silent = this.members().flatMap(({ node, silent }) => (silent ? node : []));
      if (silent.join() !== before) this.notify();
      before = silent.join();
    }
  }

  private notify(): void {
    for (const listener of this.listeners) listener();
  }
}
