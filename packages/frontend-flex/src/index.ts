export type { InlineVolumes } from './inline.js';
export { driverFiles, type DriverFiles } from './installation.js';
export { serveFlex, type FlexOptions, type FlexServer } from './server.js';
