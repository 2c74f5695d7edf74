// Writes s.bp5 and s.bp4 as a Fortran code would: column-major, with the first axis the fastest.
// With A as the folder of the adios2 wheel:
//   g++ -std=c++17 write.cpp -I$A/include -L$A -ladios2_cxx -Wl,-rpath-link,$A:$A.libs -o write
//   LD_LIBRARY_PATH=$A:$A.libs ./write
#include <adios2.h>

// The value of a cell gives its place: 1000 * iteration + 100 * z + 10 * y + x.
std::vector<double> values(int iteration, adios2::Dims start, adios2::Dims count) {
    std::vector<double> out;
    for (size_t z = start[2]; z < start[2] + count[2]; ++z)
        for (size_t y = start[1]; y < start[1] + count[1]; ++y)
            for (size_t x = start[0]; x < start[0] + count[0]; ++x)
                out.push_back(1000 * iteration + 100 * z + 10 * y + x);
    return out;
}

void write(std::string format) {
    adios2::ADIOS adios;
    auto io = adios.DeclareIO("out", adios2::ArrayOrdering::ColumnMajor);
    io.SetEngine(format);
    io.SetParameter("Profile", "off");
    auto text = [&](std::string name, std::string value) { io.DefineAttribute(name, value); };
    auto numbers = [&](std::string name, std::vector<double> list) {
        io.DefineAttribute(name, list.data(), list.size());
    };
    text("/openPMD", "1.1.0");
    text("/basePath", "/data/%T/");
    text("/meshesPath", "meshes/");
    text("/iterationEncoding", "groupBased");
    text("/iterationFormat", "/data/%T/");
    io.DefineAttribute<uint32_t>("/openPMDextension", 0);
    auto engine = io.Open("s." + format, adios2::Mode::Write);
    const adios2::Dims shape{4, 3, 2}, origin{0, 0, 0};
    const std::vector<std::string> labels{"x", "y", "z"};
    for (int iteration : {1, 2}) {
        engine.BeginStep();
        auto group = "/data/" + std::to_string(iteration);
        for (auto name : {"/time", "/dt", "/timeUnitSI"}) io.DefineAttribute(group + name, 1.0);
        auto put = [&](std::string name, std::vector<adios2::Box<adios2::Dims>> blocks) {
            auto mesh = group + "/meshes/" + name;
            text(mesh + "/geometry", "cartesian");
            text(mesh + "/dataOrder", "F");
            io.DefineAttribute(mesh + "/axisLabels", labels.data(), labels.size());
            numbers(mesh + "/gridSpacing", {1, 10, 100});
            for (auto key : {"/gridGlobalOffset", "/position"}) numbers(mesh + key, {0, 0, 0});
            numbers(mesh + "/unitDimension", std::vector<double>(7));
            for (auto key : {"/gridUnitSI", "/unitSI"}) io.DefineAttribute(mesh + key, 1.0);
            io.DefineAttribute(mesh + "/timeOffset", 0.0);
            auto variable = io.DefineVariable<double>(mesh, shape, origin, shape);
            for (auto &block : blocks) {
                variable.SetSelection(block);
                auto cells = values(iteration, block.first, block.second);
                engine.Put(variable, cells.data(), adios2::Mode::Sync);
            }
        };
        put("whole", {{origin, shape}});
        put("blocks", {{origin, {1, 3, 2}}, {{1, 0, 0}, {3, 1, 2}}, {{1, 1, 0}, {3, 2, 2}}});
        engine.EndStep();
    }
    engine.Close();
}

int main() {
    write("bp5");
    write("bp4");
}
