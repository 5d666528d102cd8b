import { dirname, join } from 'node:path';
import type { Container } from '../../backend/container.js';
import { backgroundCall } from '../../contracts/call.js';
import { BlockDevices } from '../../host/block-devices.js';
import { DataFolder } from '../../host/data-folder.js';
import { Filesystems } from '../../host/filesystems.js';
import { Freezer } from '../../host/freezer.js';
import { LoopDevices } from '../../host/loop-devices.js';
import { Mounter } from '../../host/mounter.js';
import { StateDir } from '../../host/state-dir.js';
import { withTimeout } from '../../util/time.js';
import type { Mounts } from '../api.js';
import type { Core } from '../core.js';
import { VolumeHealth } from './health.js';
import { Janitor } from './janitor.js';
import { AttachmentJournal, JournalStorage } from './journal.js';
import { Monitor } from './monitor.js';
import { NodeMounts } from './node-mounts.js';
import { refuseUnseenMounts } from './unseen-mounts.js';

const THAW_MS = 30_000;

/** Opens the journal, thaws what an earlier process left frozen, and starts the janitor and the health monitor. */
export async function startNode(core: Core, container: Container): Promise<{ mounts: Mounts; monitor: Monitor }> {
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
    ownFolders: [await resolved(state.path), await resolved(machine.dataDir)],
    stagingDir: await resolved(join(state.path, 'mounts')),
  };
  const node = { ...nodeCore, health: new VolumeHealth(nodeCore) };
  await withTimeout(THAW_MS, undefined, (signal) => node.freezer.recover(backgroundCall(log, signal)));
  const inThisBoot = node.journal.all().filter(({ holder }) => holder.bootId === machine.bootId);
  refuseUnseenMounts(
    inThisBoot.flatMap(({ targets }) => targets),
    mounter.table(),
  );
  const janitor = new Janitor(node);
  const monitor = new Monitor(node, janitor);
  supervisor.run('the janitor', (signal) => janitor.run(signal));
  supervisor.run("the volumes' monitor", (signal) => monitor.run(signal));
  return { mounts: new NodeMounts(node, janitor, monitor), monitor };
}
