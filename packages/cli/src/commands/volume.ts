import { type Command, Option } from 'commander';
import { addConnectionOptions, withConnection } from '../client/connection.js';
import { examples, keyValue, notEmpty } from '../options.js';
import { readPath } from '../paths.js';
import { type CreateOptions, cloneVolume, createVolume } from '../volume/create.js';
import { type DeleteOptions, deleteVolume } from '../volume/delete.js';
import { expandVolume } from '../volume/expand.js';
import { type ExportOptions, exportVolume } from '../volume/export.js';
import { type FenceOptions, fenceVolume } from '../volume/fence.js';
import { type ImportOptions, importVolume } from '../volume/import.js';
import { kindOfHandle } from '../volume/lookup.js';
import { modifyVolume } from '../volume/modify.js';
import { type MountOptions, mountVolume, unmountVolume } from '../volume/mount.js';
import { type MoveOptions, moveVolume } from '../volume/move.js';
import { rekeyVolume } from '../volume/rekey.js';
import { type RollbackOptions, rollBackVolume } from '../volume/rollback.js';
import { listGroups, listSnapshots, showGroup } from '../volume/show-snapshots.js';
import { listVolumes, showVolume } from '../volume/show.js';
import { type SnapshotOptions, takeGroupSnapshot, takeSnapshot } from '../volume/snapshot.js';
import { trimVolume } from '../volume/trim.js';

export function define(volume: Command): void {
  addConnectionOptions(volume).addHelpText(
    'after',
    `\nA volume, a snapshot or a group snapshot is given by its name or its handle.\n${examples(
      'hawser volume create demo --size 10Gi',
      'hawser volume mount demo /mnt/demo',
      'hawser volume list -o json',
    )}`,
  );
  const subcommand = (usage: string, description: string, ...samples: string[]): Command =>
    volume
      .command(usage)
      .description(description)
      .addHelpText('after', examples(...samples.map((sample) => `hawser volume ${sample}`)));

  addVolumeOptions(
    subcommand(
      'create <name>',
      'Create a volume, or find the one that has that name',
      'create demo --size 10Gi --fs-type xfs',
      'create scratch --parameter type=directory',
      'create private --parameter encrypted=true',
    ),
    '1Gi',
  ).action((name: string, options: CreateOptions) =>
    withConnection(volume, (driver) => createVolume(driver, name, options)),
  );

  subcommand('list', 'List volumes, snapshots or group snapshots', 'list', 'list --snapshots -o yaml')
    .alias('ls')
    .option('--snapshots', 'list snapshots instead')
    .addOption(new Option('--groups', 'list group snapshots instead').conflicts('snapshots'))
    .action(({ snapshots, groups }: { snapshots?: boolean; groups?: boolean }) => {
      if (groups) return withConnection(volume, listGroups);
      return withConnection(volume, snapshots ? listSnapshots : listVolumes);
    });

  subcommand('show <volume>', 'Show a volume, its holders and their history', 'show demo', 'show --group nightly')
    .option('--group', 'show the group snapshot of that name, and its members')
    .action((text: string, { group }: { group?: boolean }) => {
      const show = group === true || kindOfHandle(text) === 'group snapshot' ? showGroup : showVolume;
      return withConnection(volume, (driver) => show(driver, text));
    });

  subcommand(
    'mount <volume>',
    "Mount a volume on the driver's node",
    'mount demo /mnt/demo --flags noatime',
    'mount private /mnt/private --secret encryptionPassphrase=./passphrase',
  )
    .argument('<path>', 'where to mount it', readPath)
    .option('--read-only', 'refuse writes')
    .option('--block', 'put the raw device at the path')
    .option('--flags <list>', 'mount options, with commas between')
    .action((text: string, path: string, options: MountOptions) =>
      withConnection(volume, (driver) => mountVolume(driver, text, path, options)),
    );

  subcommand('unmount <path|volume>', 'Undo a mount', 'unmount /mnt/demo', 'unmount demo')
    .alias('umount')
    .action((text: string) => withConnection(volume, (driver) => unmountVolume(driver, text)));

  subcommand('expand <volume>', 'Grow a volume, in use or not', 'expand demo --size 20Gi')
    .requiredOption('--size <size>', 'the new size, such as 10Gi or 500M')
    .action((text: string, { size }: { size: string }) =>
      withConnection(volume, (driver) => expandVolume(driver, text, size)),
    );

  subcommand(
    'modify <volume>',
    "Change a volume's I/O limits, or its back end's mutable parameters",
    'modify demo --parameter maxWriteIops=500 --parameter maxWriteBps=100Mi',
    'modify demo --parameter maxWriteIops=0',
  )
    .requiredOption('-p, --parameter <key=value>', 'as in a VolumeAttributesClass; may be repeated', keyValue)
    .action((text: string, { parameter }: { parameter: Record<string, string> }) =>
      withConnection(volume, (driver) => modifyVolume(driver, text, parameter)),
    );

  subcommand('trim <volume>', "Give a mounted volume's free space back to its storage", 'trim demo').action(
    (text: string) => withConnection(volume, (driver) => trimVolume(driver, text)),
  );

  subcommand(
    'rekey <volume>',
    "Change an encrypted volume's passphrase. One with a key provider needs no secrets",
    'rekey private --secret previousEncryptionPassphrase=./old --secret encryptionPassphrase=./new',
  ).action((text: string) => withConnection(volume, (driver) => rekeyVolume(driver, text)));

  addSnapshotOptions(
    subcommand(
      'snapshot <volume> <name>',
      'Take a snapshot',
      'snapshot demo before-upgrade',
      'snapshot demo nightly --freeze require',
    ),
    ['try', 'require', 'never'],
  ).action((text: string, name: string, options: SnapshotOptions) =>
    withConnection(volume, (driver) => takeSnapshot(driver, text, name, options)),
  );

  addSnapshotOptions(
    subcommand(
      'group-snapshot <name> <volumes...>',
      'Take snapshots of several volumes, all of one instant',
      'group-snapshot nightly data wal',
    ),
    ['try', 'require'],
  ).action((name: string, texts: string[], options: SnapshotOptions) =>
    withConnection(volume, (driver) => takeGroupSnapshot(driver, name, texts, options)),
  );

  addVolumeOptions(
    subcommand(
      'clone <source> <name>',
      'Copy a volume or a snapshot into a new volume',
      'clone demo staging',
      'clone before-upgrade restored --size 20Gi',
      'clone demo staging --node worker-2',
    ),
    "the source's",
  ).action((source: string, name: string, options: CreateOptions) =>
    withConnection(volume, (driver) => cloneVolume(driver, source, name, options)),
  );

  subcommand(
    'export [volume]',
    'Write a volume or a snapshot as a tar file',
    'export demo --to demo.tar',
    'export --snapshot nightly --to - | zstd > nightly.tar.zst',
  )
    .requiredOption('--to <file>', 'a new file, or - for the standard output', pathOrDash)
    .option('--snapshot <name>', 'export this snapshot, in place of a volume')
    .option('--force', 'replace the file if it exists')
    .option('--decrypt', 'allow the plain data of a volume that its storage system encrypts')
    .addOption(originalParameters())
    .action((text: string | undefined, options: ExportOptions) =>
      withConnection(volume, (driver) => exportVolume(driver, text, options)),
    );

  addVolumeOptions(
    subcommand(
      'import <name>',
      'Make a new volume from what "export" wrote',
      'import restored --from demo.tar',
      'import restored --from - --size 20Gi < demo.tar',
    ).requiredOption('--from <file>', 'the archive, or - for the standard input', pathOrDash),
    "the archive's",
  ).action((name: string, options: ImportOptions) =>
    withConnection(volume, (driver) => importVolume(driver, name, options)),
  );

  subcommand('move <volume>', 'Move a volume to another node', 'move demo --node worker-2', 'move demo --cancel')
    .option('--node <name>', 'where to move it', notEmpty)
    .addOption(new Option('--cancel', 'stop its move, and leave it where it was').conflicts(['node', 'parameter']))
    .option('--no-wait', 'do not wait until the move has ended')
    .addOption(originalParameters())
    .action((text: string, options: MoveOptions) =>
      withConnection(volume, (driver) => moveVolume(driver, text, options)),
    );

  subcommand(
    'rollback <volume> <snapshot>',
    'Put an unmounted volume back to one of its snapshots',
    'rollback demo before-upgrade',
  )
    .option('-y, --yes', 'do not ask')
    .addOption(originalParameters())
    .action((text: string, snapshot: string, options: RollbackOptions) =>
      withConnection(volume, (driver) => rollBackVolume(driver, text, snapshot, options)),
    );

  subcommand(
    'delete <volume>',
    'Delete a volume, a snapshot or a group snapshot',
    'delete demo',
    'delete --snapshot before-upgrade --yes',
    'delete --group nightly',
  )
    .alias('rm')
    .option('--snapshot', 'the name is that of a snapshot')
    .addOption(new Option('--group', 'the name is that of a group snapshot').conflicts('snapshot'))
    .option('-y, --yes', 'do not ask')
    .action((text: string, options: DeleteOptions) =>
      withConnection(volume, (driver) => deleteVolume(driver, text, options)),
    );

  subcommand('fence <volume>', 'Take a volume from its holder, by cutting that node off', 'fence demo --node worker-2')
    .option('--node <name>', 'the holder, if there are several')
    .option('--reason <text>', "goes into the volume's history")
    .option('-y, --yes', 'do not ask')
    .action((text: string, options: FenceOptions) =>
      withConnection(volume, (driver) => fenceVolume(driver, text, options)),
    );
}

function addVolumeOptions(command: Command, defaultSize: string): Command {
  return command
    .option('--size <size>', `such as 10Gi or 500M (default: ${defaultSize})`)
    .option('-p, --parameter <key=value>', 'as in a StorageClass; may be repeated', keyValue)
    .option('--fs-type <type>', 'the filesystem, such as ext4, xfs or btrfs')
    .addOption(new Option('--block', 'use it as a raw device').conflicts('fsType'))
    .option('--node <name>', 'a node that must be able to reach it');
}

function addSnapshotOptions(command: Command, freezes: readonly string[]): Command {
  return command
    .option('-p, --parameter <key=value>', 'as in a VolumeSnapshotClass; may be repeated', keyValue)
    .addOption(new Option('--freeze <when>', 'whether to freeze a mounted filesystem (default: try)').choices(freezes));
}

function originalParameters(): Option {
  const description = "of the volume's class, if its back end cannot tell them; may be repeated";
  return new Option('-p, --parameter <key=value>', description).argParser(keyValue);
}

function pathOrDash(text: string): string {
  return text === '-' ? text : readPath(text);
}
