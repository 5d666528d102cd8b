import { driverName } from '@hawser/sdk/engine';
import type { PersistentVolume } from './kinds.js';

export type FrontEnd = 'csi' | 'flex';

/** The label on everything that is made for one back end. */
export const BACKEND_LABEL = 'hawser.dev/backend';

export type Role = 'node' | 'controller';

/** The labels of the pods that the operator deploys. */
export function labelsOf(backend: string, role: Role): Record<string, string> {
  return { 'app.kubernetes.io/name': 'hawser', 'app.kubernetes.io/component': role, [BACKEND_LABEL]: backend };
}

/** The reverse of `driverName`. Returns `undefined` for a driver that is not Hawser's. */
export function backendOf(driver: string | undefined, frontEnd: FrontEnd): string | undefined {
  const pattern = driverName('(*)', frontEnd).replaceAll('.', '\\.').replace('*', '.+');
  return new RegExp(`^${pattern}$`).exec(driver ?? '')?.[1];
}

export function frontEndOf(backend: string, driver: string | undefined): FrontEnd | undefined {
  return (['csi', 'flex'] as const).find((frontEnd) => driverName(backend, frontEnd) === driver);
}

export function isServedBy(backend: string, { spec }: PersistentVolume): boolean {
  return frontEndOf(backend, spec?.csi?.driver ?? spec?.flexVolume?.driver) !== undefined;
}

export function handleOf({ spec }: PersistentVolume): string | undefined {
  return spec?.csi?.volumeHandle ?? spec?.flexVolume?.options?.volumeId;
}
