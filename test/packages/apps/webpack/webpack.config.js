export default {
  entry: "./main.js",
  output: { publicPath: "/sub/path/" },
  devServer: { static: { directory: "public", publicPath: "/sub/path/" } },
};
