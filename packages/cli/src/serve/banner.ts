import { DEFAULT_ENDPOINT } from '@hawser/driver/internal';
import type { Engine } from '@hawser/sdk/engine';
import type { Settings } from './settings.js';

/** Says where the driver listens, and what to try next. */
export function banner({ driverName, takenOver, machine, controller, mounts }: Engine, settings: Settings): string {
  const { endpoint, dataDir, kubeletDir } = settings;
  // Under `npm start` the command is not on the user's PATH.
  const hawser = process.env.npm_lifecycle_event === undefined ? 'hawser' : 'node_modules/.bin/hawser';
  const lines = [
    `Hawser is serving ${driverName} on ${endpoint}, as node ${machine.node}, with its data in ${dataDir}.`,
  ];
  if (takenOver.length > 0)
    lines.push(`It stands in for ${takenOver.join(' and ')}, each on NAME.sock in the same folder.`);
  if (mounts && !machine.privileged) lines.push('It is not running as root, so everything works but mounting.');
  if (controller && mounts && kubeletDir === undefined) {
    lines.push(
      'Try, in another terminal:',
      ...(endpoint === DEFAULT_ENDPOINT ? [] : [`  export HAWSER_ENDPOINT=${endpoint}`]),
      `  ${hawser} volume create demo --size 1Gi`,
      ...(machine.privileged ? [`  ${hawser} volume mount demo /mnt/demo`] : []),
      `  ${hawser} volume list`,
    );
  }
  return `${lines.join('\n')}\n`;
}
