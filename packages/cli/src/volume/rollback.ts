import { type Connection, LONG_CALL } from '../client/connection.js';
import { onInterrupt } from '../client/interrupt.js';
import { confirm, describeProgress, showLine, withProgress } from '../client/terminal.js';
import { print, printable } from '../output.js';
import { identify } from './lookup.js';

export interface RollbackOptions {
  readonly parameter?: Readonly<Record<string, string>>;
  readonly yes?: boolean;
}

export async function rollBackVolume(
  driver: Connection,
  text: string,
  snapshotText: string,
  { parameter: parameters, yes }: RollbackOptions,
): Promise<void> {
  const { admin, callOptions, secrets } = driver;
  const { handle } = await identify(driver, text, ['volume']);
  const { handle: snapshot } = await identify(driver, snapshotText, ['snapshot']);
  await confirm(`Roll volume ${text} back to snapshot ${snapshotText}, and lose all that was written since?`, yes);
  const describe = async (): Promise<string | undefined> => {
    const { jobs } = await admin.listJobs({}, callOptions);
    const progress = describeProgress(jobs.find(({ kind, subject }) => kind === 'rollback' && subject === text) ?? {});
    return progress && `rolling back: ${progress}`;
  };
  const rolling = admin.rollBackVolume({ handle, snapshot, parameters, secrets }, { ...LONG_CALL, ...callOptions });
  await onInterrupt(
    () => showLine('The rollback goes on. Repeat this command to wait for it, or see "hawser job list".'),
    () => withProgress(driver, handle, rolling, describe),
  );
  await print(driver.format, { handle, snapshot }, () =>
    printable(`Volume ${text} is rolled back to snapshot ${snapshotText}.`),
  );
}
