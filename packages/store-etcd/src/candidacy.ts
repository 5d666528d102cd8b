import type { Candidacy } from '@hawser/sdk/store';
import type { ICompare } from 'etcd3';
import type { Etcd } from './etcd.js';

/** The leader is whoever created the key. It is tied to an etcd lease, so etcd removes it once renewals stop. */
export class EtcdCandidacy implements Candidacy {
  private lease: string | undefined;
  private revision = '0';

  constructor(
    private readonly etcd: Etcd,
    private readonly key: Buffer,
    private readonly candidate: string,
    private readonly seconds: number,
  ) {}

  async acquire(signal: AbortSignal): Promise<boolean> {
    const { etcd, key } = this;
    // An earlier attempt may have won without getting the response, or failed to release its lease.
    await this.release(signal);
    const lease = (this.lease = await etcd.grant(this.seconds, signal));
    const compare: ICompare[] = [{ key, target: 'Create', result: 'Equal', create_revision: 0 }];
    const success = [{ request_put: { key, lease, value: Buffer.from(this.candidate) } }];
    const { succeeded, header } = await etcd.write({ compare, success }, signal);
    this.revision = header.revision;
    if (!succeeded) await this.release(signal);
    return succeeded;
  }

  async vacancy(signal: AbortSignal): Promise<void> {
    for await (const events of this.etcd.changes({ key: this.key }, this.revision, signal)) {
      if (events.some(({ type }) => type === 'Delete')) return;
    }
  }

  async renew(signal: AbortSignal): Promise<boolean> {
    const { etcd, key, lease } = this;
    if (lease === undefined || !(await etcd.keepAlive(lease, signal))) return false;
    // A deposed etcd leader can still answer a renewal. A read needs a quorum.
    return (await etcd.range({ key }, signal)).kvs[0]?.lease === lease;
  }

  async release(signal: AbortSignal): Promise<void> {
    if (this.lease !== undefined) await this.etcd.revoke(this.lease, signal);
    this.lease = undefined;
  }
}
