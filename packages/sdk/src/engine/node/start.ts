import { dirname, join } from 'node:path';
import type { Container } from '../../backend/container.js';
import type { Channels } from '../../cluster/channels.js';
import { backgroundCall } from '../../contracts/call.js';
import { BlockDevices } from '../../host/block-devices.js';
import { DataFolder } from '../../host/data-folder.js';
import { Filesystems } from '../../host/filesystems.js';
import { Freezer } from '../../host/freezer.js';
import { IoController } from '../../host/io-limits.js';
import { LoopDevices } from '../../host/loop-devices.js';
import { Luks } from '../../host/luks.js';
import { Mounter } from '../../host/mounter.js';
import { StateDir } from '../../host/state-dir.js';
import { withTimeout } from '../../util/time.js';
import type { Mounts } from '../api.js';
import type { Core } from '../core.js';
import { longCaller } from '../transfer/context.js';
import { transferWorkOf } from '../transfer/node/start.js';
import { Freezes } from './freezes.js';
import { type NodeWithHealth, VolumeHealth } from './health.js';
import { Janitor } from './janitor.js';
import { AttachmentJournal, JournalStorage } from './journal.js';
import { Limiter } from './limiter.js';
import { refreshLimits } from './limiting.js';
import { Monitor } from './monitor.js';
import { MountUsers } from './mount-users.js';
import { NodeMounts } from './node-mounts.js';
import { refuseOtherName } from './other-name.js';
import { rekey } from './rekeying.js';
import { trim, trimOnSchedule } from './trimming.js';
import { refuseUnseenMounts } from './unseen-mounts.js';
import type { NodeWork } from './work.js';

const THAW_MS = 30_000;

/** Opens the journal, thaws what an earlier process left frozen, and starts the node's background tasks. */
export async function startNode(
  core: Core,
  container: Container,
  channels: Channels,
): Promise<{ mounts: Mounts; monitor: Monitor; work: NodeWork }> {
  const { machine, log, supervisor } = core;
  const [mounter, state] = [container.get(Mounter), container.get(StateDir)];
  const reused = container.get(DataFolder).reused === true;
  const resolved = async (folder: string): Promise<string> => dirname(await mounter.canonical(join(folder, 'x')));
  const nodeCore = {
    ...core,
    journal: await AttachmentJournal.open(container.get(JournalStorage), machine.bootId, reused, log),
    mounter,
    devices: container.get(BlockDevices),
    filesystems: container.get(Filesystems),
    loops: container.get(LoopDevices),
    freezer: container.get(Freezer),
    luks: container.get(Luks),
    limiter: new Limiter(core, container.get(IoController)),
    mountUsers: new MountUsers(),
    ownFolders: [await resolved(state.path), await resolved(machine.dataDir)],
    stagingDir: await resolved(join(state.path, 'mounts')),
  };
  const node = { ...nodeCore, health: new VolumeHealth(nodeCore) };
  await withTimeout(THAW_MS, undefined, (signal) => node.freezer.recover(backgroundCall(log, signal)));
  const inThisBoot = node.journal.all().filter(({ holder }) => holder.bootId === machine.bootId);
  refuseOtherName(inThisBoot, machine.node);
  refuseUnseenMounts(
    inThisBoot.flatMap(({ targets }) => targets),
    mounter.table(),
  );
  const janitor = new Janitor(node);
  const monitor = new Monitor(node, janitor);
  supervisor.run('the janitor', (signal) => janitor.run(signal));
  supervisor.run("the volumes' monitor", (signal) => monitor.run(signal));
  supervisor.run('the scheduled trims', (signal) => trimOnSchedule(node, signal));
  return { mounts: new NodeMounts(node, janitor, monitor), monitor, work: workOf(node, channels) };
}

function workOf(node: NodeWithHealth, channels: Channels): NodeWork {
  const freezes = new Freezes(node);
  // The controller has the deadline, and withdraws its request when that passes.
  return {
    ...transferWorkOf(node, channels),
    canFreeze: (held) => Promise.resolve().then(() => freezes.canFreeze(held)),
    flush: (held, call) => freezes.flush(held, call),
    freeze: (request, call) => freezes.freeze(request, call),
    thaw: ({ id }) => freezes.thaw(id),
    limit: (held, call) => refreshLimits(node, held, longCaller(call)),
    trim: (held, call) => trim(node, held, longCaller(call)),
    rekey: ({ handle }, call) => rekey(node, handle, longCaller(call)),
  };
}
