import { once } from 'node:events';
import { accessSync, constants, statSync } from 'node:fs';
import { createConnection } from 'node:net';
import { type Description, socketPath } from '@hawser/frontend-csi/client';
import { driverFiles } from '@hawser/frontend-flex';
import type { Finding } from '@hawser/sdk';
import { failure, ok, warning } from './findings.js';
import { isInstalled } from './host.js';
import { checkRegistration, checkTakeover } from './registration.js';

/** Checks a driver that has answered at `endpoint`. */
export function checkDriver(driver: Description, endpoint: string, backend: string): Finding[] {
  const { version, role, node, kubelet } = driver;
  const path = socketPath(endpoint);
  const findings = [
    ok('driver', `Hawser ${version} serves ${driver.backend} on ${endpoint}, as ${node} (role ${role}).`),
  ];
  if (driver.backend !== backend) {
    const remedy = 'Give the doctor the options that `hawser serve` has.';
    findings.push(warning('driver', [`The back end that was checked is ${backend}, not ${driver.backend}.`, remedy]));
  }
  if ((statSync(path).mode & 0o077) !== 0) {
    findings.push(
      failure('driver', [`Other users can open ${path}, and so any volume.`, `Run \`chmod 600 ${path}\`.`]),
    );
  }
  return [...findings, ...(kubelet ? [checkRegistration(kubelet)] : []), ...driver.takenOver.map(checkTakeover)];
}

/** Throws if the driver is not installed, or its agent does not listen. */
export async function checkFlex(flexDir: string, backend: string): Promise<Finding[]> {
  const { driver, socket } = driverFiles(flexDir, backend);
  accessSync(driver, constants.X_OK);
  const connection = createConnection(socket);
  await once(connection, 'connect').finally(() => connection.destroy());
  const noCurl = warning('Flex driver', [
    'curl is not installed here.',
    'Make sure that the host has it, where kubelet runs.',
  ]);
  return [
    ok('Flex driver', `${driver} is installed, and its agent listens.`),
    ...(isInstalled('curl') ? [] : [noCurl]),
  ];
}
