import { type Engine, driverName } from '@hawser/sdk/engine';
import type { PersistentVolume } from './kinds.js';

export type FrontEnd = 'csi' | 'flex';

/** The label on everything that is made for one back end. */
export const BACKEND_LABEL = 'hawser.dev/backend';

export type Role = 'node' | 'controller';

/** The labels of the pods that the operator deploys. */
export function labelsOf(backend: string, role: Role): Record<string, string> {
  return { 'app.kubernetes.io/name': 'hawser', 'app.kubernetes.io/component': role, [BACKEND_LABEL]: backend };
}

/** A back end's own name, from which its Flex driver's follows, that of its CSI driver, and those that it stands in for. */
export type BackendNames = Pick<Engine, 'name' | 'driverName'> & Partial<Pick<Engine, 'takenOver'>>;

export function driverOf(backend: BackendNames, frontEnd: FrontEnd): string {
  return frontEnd === 'csi' ? backend.driverName : driverName(backend.name, 'flex');
}

export function frontEndOf(backend: BackendNames, driver: string | undefined): FrontEnd | undefined {
  if (isTakenOver(backend, driver)) return 'csi';
  return (['csi', 'flex'] as const).find((frontEnd) => driverOf(backend, frontEnd) === driver);
}

export function isTakenOver({ takenOver = [] }: BackendNames, driver: string | undefined): boolean {
  return driver !== undefined && takenOver.includes(driver);
}

/** Whether this is the name that some back end's driver has by default. */
export function isDefaultDriverName(driver: string | undefined, frontEnd: FrontEnd): boolean {
  const pattern = driverName('*', frontEnd).replaceAll('.', '\\.').replace('*', '.+');
  return new RegExp(`^${pattern}$`).test(driver ?? '');
}

export function isServedBy(backend: BackendNames, { spec }: PersistentVolume): boolean {
  return frontEndOf(backend, spec?.csi?.driver ?? spec?.flexVolume?.driver) !== undefined;
}

export function handleOf({ spec }: PersistentVolume): string | undefined {
  return spec?.csi?.volumeHandle ?? spec?.flexVolume?.options?.volumeId;
}
