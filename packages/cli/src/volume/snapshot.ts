import { InvalidArgument } from '@hawser/sdk';
import { type Connection, LONG_CALL } from '../client/connection.js';
import { withProgress } from '../client/terminal.js';
import { print, printable } from '../output.js';
import { identifier, identify } from './lookup.js';
import { membersTable } from './show-snapshots.js';

export interface SnapshotOptions {
  readonly parameter?: Readonly<Record<string, string>>;
  readonly freeze?: string;
}

export async function takeSnapshot(
  driver: Connection,
  text: string,
  name: string,
  options: SnapshotOptions,
): Promise<void> {
  const parameters = parametersOf(options);
  const { handle: volume } = await identify(driver, text, ['volume']);
  const request = { name, sourceVolumeId: volume, parameters, secrets: driver.secrets };
  const taking = driver.controller.createSnapshot(request, { ...LONG_CALL, ...driver.callOptions });
  const {
    snapshotId: handle = '',
    sizeBytes: size,
    creationTime,
  } = (await withProgress(driver, name, taking)).snapshot ?? {};
  const taken = { name, handle, volume, size, createdAt: creationTime?.toISOString() };
  await print(driver.format, taken, () => printable(`Snapshot ${name} of ${text} is ready: ${handle}`));
}

export async function takeGroupSnapshot(
  driver: Connection,
  name: string,
  texts: readonly string[],
  options: SnapshotOptions,
): Promise<void> {
  const { admin, callOptions, secrets } = driver;
  const parameters = parametersOf(options);
  const volumes = (await Promise.all(texts.map(identifier(driver, ['volume'])))).map(({ handle }) => handle);
  const taking = admin.createGroupSnapshot({ name, volumes, parameters, secrets }, { ...LONG_CALL, ...callOptions });
  const group = await withProgress(driver, name, taking);
  await print(driver.format, { name, ...group }, () => [
    printable(`Group snapshot ${name} is ready: ${group.handle}`),
    membersTable(group.snapshots),
  ]);
}

function parametersOf({ parameter = {}, freeze }: SnapshotOptions): Readonly<Record<string, string>> {
  if (freeze === undefined) return parameter;
  if ((parameter.freeze ?? freeze) === freeze) return { ...parameter, freeze };
  throw new InvalidArgument(`--freeze ${freeze} and the parameter "freeze" disagree. Remove one.`);
}
