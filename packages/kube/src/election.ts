import { randomBytes } from 'node:crypto';
import { AlreadyExists, type Logger } from '@hawser/sdk';
import { runLeadership } from '@hawser/sdk/store';
import { abortable } from '@hawser/sdk/util';
import type { V1Lease, V1LeaseSpec } from '@kubernetes/client-node';
import type { KubeClient } from './client.js';
import { Conflict } from './errors.js';
import { LEASES, type ObjectName, type Plain, type Stored } from './resource.js';
import { Watch } from './watch.js';

type Lease = Stored<Plain<V1Lease>>;

/** Which Lease to compete for. */
export interface ElectionOptions {
  readonly name: string;
  readonly namespace: string;
  /** The Lease's holder is this, an underscore and a random suffix, so that no process mistakes another for itself. */
  readonly candidate: string;
  readonly log: Logger;
  /** How long a silent leader is waited for: 15 by default. It steps down after two thirds of that. */
  readonly leaseSeconds?: number;
}

/**
 * Competes for a Lease until the signal aborts, and runs `work` whenever it has it. The signal of `work` aborts before
 * anyone else can win. Once `work` has ended the Lease is given up at once; if it threw, so does this.
 */
export async function lead(
  client: KubeClient,
  options: ElectionOptions,
  work: (signal: AbortSignal) => Promise<void>,
  signal: AbortSignal,
): Promise<void> {
  const { name, log, leaseSeconds = 15 } = options;
  await runLeadership(
    { name, log, leaseMs: leaseSeconds * 1000 },
    new LeaseCandidacy(client, options, leaseSeconds),
    work,
    signal,
  );
}

/** A Lease has expired when this process has seen it unchanged for its duration. The times in it are never compared. */
class LeaseCandidacy {
  private readonly identity: string;
  private readonly name: ObjectName;
  private seen: Lease | undefined;
  private freeAt = 0;

  constructor(
    private readonly client: KubeClient,
    private readonly options: ElectionOptions,
    private readonly seconds: number,
  ) {
    this.identity = `${options.candidate}_${randomBytes(4).toString('hex')}`;
    this.name = { name: options.name, namespace: options.namespace };
  }

  async acquire(signal: AbortSignal): Promise<boolean> {
    this.observe(await this.client.get(LEASES, this.name, signal));
    if (performance.now() < this.freeAt) return false;
    const leaseTransitions = (this.seen?.spec?.leaseTransitions ?? -1) + 1;
    return this.write({ acquireTime: microTime(), leaseTransitions, ...this.heldSpec() }, signal);
  }

  async vacancy(parent: AbortSignal): Promise<void> {
    const { namespace, name, log } = this.options;
    const done = new AbortController();
    let timer: NodeJS.Timeout | undefined;
    const vacant = new Promise((resolve) => {
      const wait = (): void => {
        clearTimeout(timer);
        timer = setTimeout(resolve, Math.max(0, this.freeAt - performance.now()) + 1);
      };
      wait();
      const watch = new Watch(this.client, LEASES, { namespace, fieldSelector: `metadata.name=${name}`, log });
      watch.onChange((_key, lease) => {
        this.observe(lease);
        wait();
      });
      void watch.start(done.signal);
    });
    await abortable(vacant, parent).finally(() => {
      done.abort();
      clearTimeout(timer);
    });
  }

  renew(signal: AbortSignal): Promise<boolean> {
    return this.writeOwn(this.heldSpec(), signal);
  }

  async release(signal: AbortSignal): Promise<void> {
    await this.writeOwn({ holderIdentity: '' }, signal);
  }

  /**
   * After a conflict the Lease may still belong to this process: a write whose response was lost changes its version
   * too.
   */
  private async writeOwn(spec: Plain<V1LeaseSpec>, signal: AbortSignal): Promise<boolean> {
    while (this.seen?.spec?.holderIdentity === this.identity) {
      if (await this.write(spec, signal)) return true;
      this.observe(await this.client.get(LEASES, this.name, signal));
    }
    return false;
  }

  private async write(spec: Plain<V1LeaseSpec>, signal: AbortSignal): Promise<boolean> {
    const { client, seen } = this;
    try {
      const written = seen
        ? client.replace(LEASES, { ...seen, spec: { ...seen.spec, ...spec } }, signal)
        : client.create(LEASES, { metadata: this.name, spec }, signal);
      this.observe(await written);
      return true;
    } catch (error) {
      if (error instanceof Conflict || error instanceof AlreadyExists) return false;
      throw error;
    }
  }

  private observe(lease: Lease | undefined): void {
    if (lease?.metadata.resourceVersion === this.seen?.metadata.resourceVersion) return;
    // Deleting a Lease does not stop its holder, so keep waiting for that holder's time to run out.
    const { holderIdentity, leaseDurationSeconds = this.seconds } = (lease ?? this.seen)?.spec ?? {};
    const taken = holderIdentity && holderIdentity !== this.identity;
    this.freeAt = taken ? performance.now() + leaseDurationSeconds * 1000 : 0;
    this.seen = lease;
  }

  private heldSpec(): Plain<V1LeaseSpec> {
    return { holderIdentity: this.identity, leaseDurationSeconds: this.seconds, renewTime: microTime() };
  }
}

/** A Lease's times must have six decimals. */
export function microTime(): string {
  return new Date().toISOString().replace('Z', '000Z');
}
