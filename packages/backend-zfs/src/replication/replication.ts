import type { Readable, Writable } from 'node:stream';
import { type Call, InvalidArgument, type Labels, type Pass, type Ref, type Replication, inject } from '@hawser/sdk';
import { Marks } from '../marks.js';
import { PARTIAL, isVolumeRef } from '../names.js';
import { Partials } from '../partials.js';
import { Zfs } from '../zfs.js';
import { Receiver } from './receiver.js';
import { Sender } from './sender.js';

/** Moves a volume by `zfs send` and `zfs receive`. */
export class ZfsReplication implements Replication {
  constructor(
    @inject(Zfs) private readonly zfs: Zfs,
    @inject(Marks) private readonly marks: Marks,
    @inject(Partials) private readonly partials: Partials,
    @inject(Sender) private readonly sender: Sender,
    @inject(Receiver) private readonly receiver: Receiver,
  ) {}

  sendChanges(ref: Ref, pass: Pass, output: Writable, call: Call): Promise<void> {
    return this.sender.send(ref, pass, output, call);
  }

  async receiveChanges(ref: Ref, pass: Pass, labels: Labels, input: Readable, call: Call): Promise<void> {
    if (!isVolumeRef(ref)) throw new InvalidArgument(`"${ref}" cannot be received, since it names no dataset.`);
    await this.receiver.receive(ref, pass, labels, input, call);
  }

  lastMark(ref: Ref, call: Call): Promise<string | undefined> {
    return this.zfs.withPoolCheck(ref, call, () => this.marks.last(ref, call));
  }

  async dropMarks(ref: Ref, call: Call): Promise<void> {
    if (!isVolumeRef(ref)) return;
    await this.zfs.requirePool(ref, call);
    this.sender.forget(ref);
    this.receiver.forget(ref);
    await this.marks.dropAll(ref, call);
    await this.partials.discardAbandoned(ref + PARTIAL, call);
  }
}
