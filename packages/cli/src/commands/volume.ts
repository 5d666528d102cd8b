import { type Command, Option } from 'commander';
import { examples, keyValue } from '../options.js';
import { readPath } from '../paths.js';
import { addDriverOptions, withDriver } from '../remote/driver.js';
import { type Wanted, cloneVolume, createVolume, expandVolume, takeSnapshot } from '../volume/making.js';
import { type MountOptions, mountVolume, unmountVolume } from '../volume/mounting.js';
import { type FenceOptions, deleteVolume, fenceVolume } from '../volume/removing.js';
import { listSnapshots, listVolumes, showVolume } from '../volume/viewing.js';

export function define(volume: Command): void {
  addDriverOptions(volume).addHelpText(
    'after',
    `\nA volume or a snapshot is given by its name or its handle.\n${examples(
      'hawser volume create demo --size 10Gi',
      'hawser volume mount demo /mnt/demo',
      'hawser volume list -o json',
    )}`,
  );
  const verb = (usage: string, description: string, ...samples: string[]): Command =>
    volume
      .command(usage)
      .description(description)
      .addHelpText('after', examples(...samples.map((sample) => `hawser volume ${sample}`)));

  addVolumeOptions(
    verb(
      'create <name>',
      'Create a volume, or find the one that has that name',
      'create demo --size 10Gi --fs-type xfs',
      'create scratch --parameter type=directory',
    ),
    '1Gi',
  ).action((name: string, wanted: Wanted) => withDriver(volume, (driver) => createVolume(driver, name, wanted)));

  verb('list', 'List volumes, or snapshots', 'list', 'list --snapshots -o yaml')
    .alias('ls')
    .option('--snapshots', 'list snapshots instead')
    .action(({ snapshots }: { snapshots?: boolean }) => withDriver(volume, snapshots ? listSnapshots : listVolumes));

  verb('show <volume>', 'Show a volume, its holders and their history', 'show demo').action((text: string) =>
    withDriver(volume, (driver) => showVolume(driver, text)),
  );

  verb('mount <volume>', "Mount a volume on the driver's node", 'mount demo /mnt/demo --flags noatime')
    .argument('<path>', 'where to mount it', readPath)
    .option('--read-only', 'refuse writes')
    .option('--block', 'put the raw device at the path')
    .option('--flags <list>', 'mount options, with commas between')
    .action((text: string, path: string, options: MountOptions) =>
      withDriver(volume, (driver) => mountVolume(driver, text, path, options)),
    );

  verb('unmount <path|volume>', 'Undo a mount', 'unmount /mnt/demo', 'unmount demo')
    .alias('umount')
    .action((text: string) => withDriver(volume, (driver) => unmountVolume(driver, text)));

  verb('expand <volume>', 'Grow a volume, in use or not', 'expand demo --size 20Gi')
    .requiredOption('--size <size>', 'the size that it is to have, such as 10Gi or 500M')
    .action((text: string, { size }: { size: string }) =>
      withDriver(volume, (driver) => expandVolume(driver, text, size)),
    );

  verb('snapshot <volume> <name>', 'Take a snapshot', 'snapshot demo before-upgrade')
    .option('-p, --parameter <key=value>', 'as in a VolumeSnapshotClass; may be repeated', keyValue)
    .action((text: string, name: string, wanted: Wanted) =>
      withDriver(volume, (driver) => takeSnapshot(driver, text, name, wanted)),
    );

  addVolumeOptions(
    verb(
      'clone <source> <name>',
      'Copy a volume or a snapshot into a new volume',
      'clone demo staging',
      'clone before-upgrade restored --size 20Gi',
    ),
    "the source's",
  ).action((source: string, name: string, wanted: Wanted) =>
    withDriver(volume, (driver) => cloneVolume(driver, source, name, wanted)),
  );

  verb('delete <volume>', 'Delete a volume, or a snapshot', 'delete demo', 'delete --snapshot before-upgrade --yes')
    .alias('rm')
    .option('--snapshot', 'the name is that of a snapshot')
    .option('-y, --yes', 'do not ask')
    .action((text: string, options: { snapshot?: boolean; yes?: boolean }) =>
      withDriver(volume, (driver) => deleteVolume(driver, text, options)),
    );

  verb('fence <volume>', 'Take a volume from its holder, by cutting that node off', 'fence demo --node worker-2')
    .option('--node <name>', 'the holder, if there are several')
    .option('--reason <text>', "goes into the volume's history")
    .option('-y, --yes', 'do not ask')
    .action((text: string, options: FenceOptions) =>
      withDriver(volume, (driver) => fenceVolume(driver, text, options)),
    );
}

function addVolumeOptions(command: Command, defaultSize: string): Command {
  return command
    .option('--size <size>', `such as 10Gi or 500M (default: ${defaultSize})`)
    .option('-p, --parameter <key=value>', 'as in a StorageClass; may be repeated', keyValue)
    .option('--fs-type <type>', 'the filesystem, such as ext4, xfs or btrfs')
    .addOption(new Option('--block', 'it is to be used as a raw device').conflicts('fsType'))
    .option('--node <name>', 'a node that must be able to reach it');
}
