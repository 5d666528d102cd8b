import type { Connection } from '../client/connection.js';
import { confirm, withProgress } from '../client/terminal.js';
import { print, printable } from '../output.js';
import { type Kind, type Target, identify, kindOfHandle } from './lookup.js';

export interface DeleteOptions {
  readonly snapshot?: boolean;
  readonly group?: boolean;
  readonly yes?: boolean;
}

export async function deleteVolume(driver: Connection, text: string, options: DeleteOptions): Promise<void> {
  const target = await identify(driver, text, [kindOf(text, options)]);
  const { kind, handle } = target;
  await confirm(`Delete ${kind} ${text} and all of its data?`, options.yes);
  await withProgress(driver, handle, remove(driver, target));
  await print(driver.format, { handle }, () => printable(`The ${kind} ${text} is gone.`));
}

function kindOf(text: string, { snapshot, group }: DeleteOptions): Kind {
  if (snapshot) return 'snapshot';
  return group ? 'group snapshot' : (kindOfHandle(text) ?? 'volume');
}

function remove({ admin, controller, callOptions, secrets }: Connection, { kind, handle }: Target): Promise<unknown> {
  switch (kind) {
    case 'volume':
      return controller.deleteVolume({ volumeId: handle, secrets }, callOptions);
    case 'snapshot':
      return controller.deleteSnapshot({ snapshotId: handle, secrets }, callOptions);
    case 'group snapshot':
      return admin.deleteGroupSnapshot({ handle, secrets }, callOptions);
  }
}
